//! The program's side of the spool: no lock, no allocation, and no system call but a rare wake-up.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::codec::{Encoder, MAX_FIXED_BYTES, MAX_RECORD_BYTES, TextHints};
use super::gap_notes::Note;
use super::protocol::Lease;
use super::{CHUNK_BYTES, CHUNKS, Spool};
use crate::{HostEvent, ThreadId, Timestamp};
use gputrace_process::guest;

/// From this many taken chunks on, the writer is woken before its period is over.
const WAKE_AT_CHUNKS: usize = CHUNKS / 8;

/// Several launches ahead.
const PREFETCH_BYTES: usize = 512;
const LINE_BYTES: usize = 64;

/// A thread's place in a spool. It has no destructor, so it still works while the process exits.
#[repr(C)]
struct Cursor {
    producer: u64,
    lease: Option<Lease>,
    dropped_last: bool,
    note: Option<Note>,
    hints: TextHints,
}

thread_local! {
    static CURSOR: RefCell<Cursor> =
        const { RefCell::new(Cursor { producer: 0, lease: None, dropped_last: false, note: None, hints: TextHints::new() }) };
}

enum Refusal {
    NoChunk,
    LargerThanAChunk,
}

/// Its copies share each thread's chunk, so that the thread's events stay in order.
#[derive(Clone)]
pub struct Producer {
    /// Not behind an `Arc`, which would be one more miss of the cache.
    spool: Spool,
    id: u64,
    generation: u32,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Producer {
    pub fn new(spool: Arc<Spool>, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        guest::watch_forks();
        Self { spool: Spool::clone(&spool), id: NEXT_ID.fetch_add(1, Relaxed), generation: guest::generation(), wake }
    }

    /// Commits the event, or counts it as dropped. In a forked child, which shares the parent's mapping, it does
    /// neither.
    #[inline(always)]
    pub fn append(&self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) {
        if self.generation != guest::generation() {
            cold_path();
        } else if self.append_to_own_chunk(thread, at, *event).is_none() {
            // A copy, so that the event is laid out in memory only when it comes to this.
            self.append_anywhere(thread, at, &{ *event });
        }
    }

    /// A copy of `text` that events can hold for nothing, if there is room for one.
    pub fn intern(&self, text: &[u8]) -> Option<&[u8]> {
        if self.generation == guest::generation() { self.spool.strings().add(text) } else { None }
    }

    /// The usual case. Inlined into each hook, it keeps only the code for that hook's kind of event,
    /// which it can do because the event is a copy that nothing else sees.
    #[inline(always)]
    fn append_to_own_chunk(&self, thread: ThreadId, at: Timestamp, event: HostEvent<'_>) -> Option<()> {
        // SAFETY: it has no destructor, so it lasts as long as this thread.
        let Ok(mut cursor) = unsafe { &*CURSOR.with(std::ptr::from_ref) }.try_borrow_mut() else {
            cold_path();
            return None;
        };
        let Cursor { producer, lease: Some(held), dropped_last: false, hints, .. } = &mut *cursor else {
            cold_path();
            return None;
        };
        let mut lease = *held;
        // It spares the checks of bounds.
        lease.index %= CHUNKS;
        let states = self.spool.states();
        let chunk = self.spool.chunk(lease.index);
        if *producer != self.id || !states.resume(lease) {
            cold_path();
            return None;
        }
        // SAFETY: the chunk is Busy under this thread's lease, so nobody else touches it.
        let buffer = unsafe { &mut *chunk };
        let mut encoder = Encoder { buffer, used: lease.used, hints, strings: self.spool.strings() };
        let written = encoder.event(thread, at, &event);
        let mut longer = lease;
        longer.used = written.map_or(lease.used, |()| encoder.used);
        held.used = longer.used;
        states.commit(longer);
        // With no branch for a short record, since one that hangs on its place in the line is often mispredicted.
        let ahead = chunk.cast::<u8>().wrapping_add(PREFETCH_BYTES);
        prepare_to_write(ahead.wrapping_add(longer.used));
        if longer.used - lease.used > LINE_BYTES {
            cold_path();
            for offset in (lease.used..longer.used).step_by(LINE_BYTES) {
                prepare_to_write(ahead.wrapping_add(offset));
            }
        }
        written
    }

    #[cold]
    #[inline(never)]
    fn append_anywhere(&self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) {
        let committed = CURSOR.with(|cursor| {
            // Already borrowed only if a signal handler interrupted this very function.
            let Ok(mut cursor) = cursor.try_borrow_mut() else { return false };
            if cursor.producer != self.id {
                cursor.producer = self.id;
                cursor.lease = None;
                cursor.dropped_last = false;
                cursor.note = None;
            }
            let committed = match self.write(&mut cursor, thread, |encoder| encoder.event(thread, at, event)) {
                Ok(()) => true,
                Err(Refusal::NoChunk) => false,
                Err(Refusal::LargerThanAChunk) => self.write_in_fragments(&mut cursor, thread, at, event),
            };
            cursor.dropped_last = !committed;
            if !committed && cursor.note.is_none() {
                cursor.note = self.spool.gap_notes().post(thread, self.spool.dropped());
            }
            committed
        });
        if !committed {
            self.spool.states().header.dropped.fetch_add(1, Relaxed);
        }
    }

    fn write(
        &self,
        cursor: &mut Cursor,
        thread: ThreadId,
        encode: impl Fn(&mut Encoder<'_>) -> Option<()>,
    ) -> Result<(), Refusal> {
        let states = self.spool.states();
        let mut held = cursor.lease.take().filter(|&lease| states.resume(lease));
        loop {
            let fresh = held.is_none();
            let mut lease = held.take().or_else(|| self.claim()).ok_or(Refusal::NoChunk)?;
            // SAFETY: the chunk is Busy under this thread's lease, so nobody else touches it.
            let buffer = unsafe { &mut *self.spool.chunk(lease.index) };
            let mut encoder =
                Encoder { buffer, used: lease.used, hints: &mut cursor.hints, strings: self.spool.strings() };
            let fits = (!cursor.dropped_last || encoder.gap(thread).is_some()) && encode(&mut encoder).is_some();
            if !fits && !fresh {
                states.close(lease);
                continue;
            }
            if fits {
                lease.used = encoder.used;
                cursor.dropped_last = false;
                if let Some(note) = cursor.note.take() {
                    self.spool.gap_notes().remove(note);
                }
            }
            states.commit(lease);
            cursor.lease = Some(lease);
            return if fits { Ok(()) } else { Err(Refusal::LargerThanAChunk) };
        }
    }

    fn claim(&self) -> Option<Lease> {
        let (lease, taken) = self.spool.states().claim()?;
        if taken >= WAKE_AT_CHUNKS {
            (self.wake)();
        }
        let start = self.spool.chunk(lease.index).cast::<u8>();
        for offset in (0..=PREFETCH_BYTES).step_by(LINE_BYTES) {
            prepare_to_write(start.wrapping_add(offset));
        }
        Some(lease)
    }

    /// For names of many kilobytes. This is the one path that allocates.
    #[cold]
    fn write_in_fragments(&self, cursor: &mut Cursor, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) -> bool {
        let mut buffer = vec![0; MAX_RECORD_BYTES];
        let mut encoder =
            Encoder { buffer: &mut buffer, used: 0, hints: &mut TextHints::new(), strings: self.spool.strings() };
        let Some(used) = encoder.event(thread, at, event).map(|()| encoder.used) else { return false };
        let pieces = buffer[..used].chunks(CHUNK_BYTES - MAX_FIXED_BYTES);
        let last = pieces.len() - 1;
        pieces.enumerate().all(|(index, piece)| {
            self.write(cursor, thread, |encoder| encoder.fragment(thread, index == 0, index == last, piece)).is_ok()
        })
    }
}

/// The writer's core read this line last. Without this, the next event's atomic operation would wait for it.
#[inline]
fn prepare_to_write(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which never faults whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
