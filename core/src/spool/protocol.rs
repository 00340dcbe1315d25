//! Who may touch a chunk, decided by one atomic word for each.
//!
//! ```text
//!        claim (thread)         commit (thread)            seal (writer)          free (writer)
//! Free ----------------> Busy -----------------> Idle ----------------> Sealed ----------------> Free
//!                         | ^-------------------- |                       ^
//!                         |     resume (thread)                           |
//!                         +-----------------------------------------------+  close (thread, when full)
//! ```
//!
//! A thread writes to a chunk only while it is Busy, and only behind the committed bytes, which the writer may read at
//! any time. Neither ever waits for the other: a thread whose Idle chunk was sealed claims another, and the writer
//! comes back for the rest of a Busy one. So idle and dead threads need no clean-up. The word carries a ticket that is
//! never reused, which orders a thread's chunks and makes `resume` fail on a chunk that has since gone to someone else.
//!
//! A few threads *keep* their chunks Busy between events, which spares them the atomic exchange. Those must give the
//! chunk up as they end.

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const USED_MASK: u64 = 0xffff;
const PHASE_MASK: u64 = 3 << 16;
const FREE: u64 = 0;
const BUSY: u64 = 1 << 16;
const IDLE: u64 = 2 << 16;
const SEALED: u64 = 3 << 16;
const TICKET_SHIFT: u32 = 18;

#[derive(Default)]
#[repr(C, align(128))]
pub struct Header {
    tickets: AtomicU64,
    /// Never less than the number of chunks that are not Free.
    taken: AtomicU64,
    /// The batch that the staged chunks are going into.
    staged_batch: AtomicU64,
    pub dropped: AtomicU64,
    /// How many threads keep their chunks.
    pub keepers: AtomicU64,
}

/// Aligned so that threads share no cache line, nor a prefetched pair.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Slot {
    word: AtomicU64,
    /// The word as it was when the contents last went into a batch, and when such a batch was last done with.
    staged: AtomicU64,
    written: AtomicU64,
}

/// A hold on a chunk, and the number of bytes committed to it.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub index: usize,
    pub used: usize,
    ticket: u64,
}

impl Lease {
    fn from_word(index: usize, word: u64) -> Self {
        Self { index, used: (word & USED_MASK) as usize, ticket: word >> TICKET_SHIFT }
    }

    #[inline]
    fn word(self, phase: u64) -> u64 {
        self.ticket << TICKET_SHIFT | phase | self.used as u64
    }
}

/// The word of a chunk that its thread keeps, and all of its value but the bytes.
pub struct KeptSlot(*const AtomicU64, u64);

impl KeptSlot {
    pub const NONE: Self = Self(std::ptr::null(), 0);

    /// The chunk stays Busy.
    ///
    /// # Safety
    /// It is of a spool that lives.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn commit(&self, used: usize) {
        // SAFETY: by the caller's promise.
        unsafe { &*self.0 }.store(self.1 | used as u64, Release);
    }
}

/// A chunk's committed bytes from `from` on.
#[derive(Clone, Copy, Debug)]
pub struct Unread {
    pub lease: Lease,
    pub from: usize,
    is_sealed: bool,
}

impl Unread {
    /// `marks` are words up to which the chunk has been read, if they are of the same ticket.
    fn new(index: usize, word: u64, marks: &[u64]) -> Self {
        let lease = Lease::from_word(index, word);
        let marks = marks.iter().map(|&mark| Lease::from_word(index, mark));
        let from = marks.filter(|mark| mark.ticket == lease.ticket).map(|mark| mark.used).max().unwrap_or(0);
        Self { lease, from, is_sealed: word & PHASE_MASK == SEALED }
    }
}

#[derive(Clone, Copy)]
pub struct ChunkStates<'a> {
    pub header: &'a Header,
    pub slots: &'a [Slot],
}

impl ChunkStates<'_> {
    /// Takes a Free chunk, which is then Busy. Also returns how many chunks are now taken.
    pub fn claim(self) -> Option<(Lease, usize)> {
        if self.header.taken.load(Relaxed) >= self.slots.len() as u64 {
            return None;
        }
        let taken = self.header.taken.fetch_add(1, Relaxed) + 1;
        // Releases this thread's earlier chunks to any writer that sees the ticket.
        let ticket = self.header.tickets.fetch_add(1, AcqRel) + 1;
        // The same few chunks serve again and again, and so stay in the caches. Those before this are likely taken.
        let first = (taken as usize - 1) % self.slots.len();
        let lease =
            (first..self.slots.len()).chain(0..first).map(|index| Lease { index, used: 0, ticket }).find(|lease| {
                let word = &self.slots[lease.index].word;
                word.load(Relaxed) == FREE && word.compare_exchange(FREE, lease.word(BUSY), Acquire, Relaxed).is_ok()
            });
        if lease.is_none() {
            self.header.taken.fetch_sub(1, Relaxed);
        }
        lease.map(|lease| (lease, taken as usize))
    }

    /// Makes the thread's chunk Busy again, unless the writer has taken it.
    #[inline]
    pub fn resume(self, lease: Lease) -> bool {
        self.slots[lease.index].word.compare_exchange(lease.word(IDLE), lease.word(BUSY), Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub fn commit(self, lease: Lease) {
        self.slots[lease.index].word.store(lease.word(IDLE), Release);
    }

    #[inline]
    #[allow(unsafe_code)]
    pub fn commit_and_keep(self, lease: Lease) {
        // SAFETY: the slots are borrowed.
        unsafe { self.kept_slot(lease).commit(lease.used) }
    }

    #[inline]
    pub fn kept_slot(self, lease: Lease) -> KeptSlot {
        KeptSlot(&self.slots[lease.index].word, Lease { used: 0, ..lease }.word(BUSY))
    }

    pub fn close(self, lease: Lease) {
        self.slots[lease.index].word.store(lease.word(SEALED), Release);
    }

    /// Seals what can be sealed, and returns all that has not been released, oldest first.
    pub fn seal(self) -> Vec<Unread> {
        // A chunk claimed during the scan is left out, because the scan may have passed its predecessor while
        // that was still Busy.
        let newest = self.header.tickets.load(Acquire);
        let mut unread = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let mut word = slot.word.load(Acquire);
            let lease = Lease::from_word(index, word);
            if word == FREE || lease.ticket > newest {
                continue;
            }
            if word & PHASE_MASK == IDLE
                && slot.word.compare_exchange(word, lease.word(SEALED), Acquire, Relaxed).is_ok()
            {
                word = lease.word(SEALED);
            }
            unread.push(Unread::new(index, word, &[slot.written.load(Relaxed)]));
        }
        unread.sort_unstable_by_key(|unread| unread.lease.ticket);
        unread
    }

    /// Notes, before the write, that these bytes go into `batch`. If the process dies before they are released,
    /// the file then tells whether they still have to be salvaged.
    pub fn stage(self, unread: &[Unread], batch: u64) {
        self.header.staged_batch.store(batch, Release);
        for Unread { lease, .. } in unread {
            self.slots[lease.index].staged.store(lease.word(FREE), Release);
        }
    }

    /// Frees those that are sealed.
    pub fn release(self, unread: &[Unread]) {
        for &Unread { lease, is_sealed, .. } in unread {
            let slot = &self.slots[lease.index];
            slot.written.store(lease.word(FREE), Release);
            if is_sealed {
                slot.word.store(FREE, Release);
            }
        }
        self.header.taken.fetch_sub(unread.iter().filter(|unread| unread.is_sealed).count() as u64, Relaxed);
    }

    /// What a dead process committed and did not write, oldest first, if its file ends with `last_batch`.
    pub fn unwritten(self, last_batch: u64) -> Vec<Unread> {
        let staged_were_written = self.header.staged_batch.load(Acquire) <= last_batch;
        let mut unread = Vec::from_iter(self.slots.iter().enumerate().map(|(index, slot)| {
            let staged = if staged_were_written { slot.staged.load(Acquire) } else { FREE };
            Unread::new(index, slot.word.load(Acquire), &[slot.written.load(Acquire), staged])
        }));
        unread.sort_unstable_by_key(|unread| unread.lease.ticket);
        unread
    }
}
