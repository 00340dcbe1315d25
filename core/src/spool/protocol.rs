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
//! A thread owns a chunk's bytes only while it is Busy, and the writer only while it is Sealed. Neither ever waits
//! for the other: a thread whose Idle chunk was sealed claims another, and the writer leaves a Busy one for later.
//! So idle and dead threads need no clean-up. The word carries a ticket that is never reused, which orders a
//! thread's chunks and makes `resume` fail on a chunk that has since gone to someone else.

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
}

/// Aligned so that threads share no cache line, nor a prefetched pair.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Slot {
    word: AtomicU64,
    /// The ticket of the last contents that went into a batch.
    staged_ticket: AtomicU64,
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

    pub fn close(self, lease: Lease) {
        self.slots[lease.index].word.store(lease.word(SEALED), Release);
    }

    /// Seals what can be sealed and returns it, oldest first, with whether a Busy chunk had to be left.
    pub fn seal(self, attempts: u32) -> (Vec<Lease>, bool) {
        // A chunk claimed during the scan is left out, because the scan may have passed its predecessor while
        // that was still Busy.
        let newest = self.header.tickets.load(Acquire);
        let mut sealed = Vec::new();
        let mut left_one = false;
        for (index, slot) in self.slots.iter().enumerate() {
            let outcome = (0..attempts).find_map(|_| {
                let word = slot.word.load(Acquire);
                let lease = Lease::from_word(index, word);
                match word & PHASE_MASK {
                    _ if word == FREE || lease.ticket > newest => Some(None),
                    SEALED => Some(Some(lease)),
                    IDLE if slot.word.compare_exchange(word, lease.word(SEALED), Acquire, Relaxed).is_ok() => {
                        Some(Some(lease))
                    }
                    _ => None,
                }
            });
            match outcome {
                Some(lease) => sealed.extend(lease),
                None => left_one = true,
            }
        }
        sealed.sort_unstable_by_key(|lease| lease.ticket);
        (sealed, left_one)
    }

    /// Notes, before the write, that these chunks go into `batch`. If the process dies before they are freed,
    /// the file then tells whether they still have to be salvaged.
    pub fn stage(self, leases: &[Lease], batch: u64) {
        self.header.staged_batch.store(batch, Release);
        for lease in leases {
            self.slots[lease.index].staged_ticket.store(lease.ticket, Release);
        }
    }

    pub fn free(self, leases: &[Lease]) {
        for lease in leases {
            self.slots[lease.index].word.store(FREE, Release);
        }
        self.header.taken.fetch_sub(leases.len() as u64, Relaxed);
    }

    /// What a dead process committed and did not write, oldest first, if its file ends with `last_batch`.
    pub fn unwritten(self, last_batch: u64) -> Vec<Lease> {
        let staged_were_written = self.header.staged_batch.load(Acquire) <= last_batch;
        let mut leases: Vec<_> = (self.slots.iter().enumerate())
            .map(|(index, slot)| (Lease::from_word(index, slot.word.load(Acquire)), slot.staged_ticket.load(Acquire)))
            .filter(|(lease, staged)| lease.used > 0 && !(staged_were_written && *staged == lease.ticket))
            .map(|(lease, _)| lease)
            .collect();
        leases.sort_unstable_by_key(|lease| lease.ticket);
        leases
    }
}
