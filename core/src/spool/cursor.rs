//! A thread's place in a spool.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::hint::cold_path;

use gputrace_process::cache::prepare_to_write;

use super::CHUNK_BYTES;
use super::codec::TextHints;
use super::gap_notes::Note;
use super::known_call::{EntryWords, KnownEntry, encode_return};
use super::protocol::{KeptSlot, Lease};
use crate::{CorrelationId, ThreadId, Timestamp};

/// Several launches ahead. The writer's core read those lines last.
pub const PREFETCH_BYTES: usize = 512;

/// It has no destructor, so it still works while the process exits.
#[repr(C)]
pub struct Cursor {
    pub kept: Kept,
    pub lease: Option<Lease>,
    pub producer: u64,
    pub dropped_last: bool,
    /// Its chunk stays Busy between events.
    pub keeps: bool,
    pub note: Option<Note>,
    pub hints: TextHints,
}

/// What follows from the cursor's other fields, worked out beforehand.
pub struct Kept {
    /// Zero unless the thread keeps a chunk of this producer's, and owes it no gap.
    pub producer: u64,
    pub chunk: *mut u8,
    pub slot: KeptSlot,
    /// The known call whose entry is the chunk's last record, or [`NO_CALL`].
    pub open_call: CorrelationId,
}

pub const NO_CALL: CorrelationId = CorrelationId(u64::MAX);

impl Kept {
    pub const NONE: Self = Self { producer: 0, chunk: std::ptr::null_mut(), slot: KeptSlot::NONE, open_call: NO_CALL };

    /// # Safety
    /// The spool lives, and the chunk has room.
    #[inline(always)]
    unsafe fn append<T>(&mut self, lease: &mut Lease, record: T, open_call: CorrelationId) {
        let used = lease.used;
        lease.used += size_of::<T>();
        self.open_call = open_call;
        // SAFETY: by the caller's promise. The chunk is Busy under this thread's lease.
        unsafe {
            self.chunk.add(used).cast::<T>().write_unaligned(record);
            self.slot.commit(used + size_of::<T>());
        }
    }
}

impl Cursor {
    pub const fn new(producer: u64) -> Self {
        let hints = TextHints::new();
        Self { kept: Kept::NONE, lease: None, producer, dropped_last: false, keeps: false, note: None, hints }
    }
}

/// It is already borrowed only if a signal handler has interrupted another use.
#[inline(always)]
pub fn cursor() -> &'static RefCell<Cursor> {
    #[repr(align(64))]
    struct Aligned(RefCell<Cursor>);
    thread_local!(static CURSOR: Aligned = const { Aligned(RefCell::new(Cursor::new(0))) });
    // SAFETY: it has no destructor, so it lasts as long as this thread, and the reference cannot leave the thread.
    unsafe { &(*CURSOR.with(std::ptr::from_ref)).0 }
}

/// False unless the thread keeps a chunk with room for it and for its return.
///
/// # Safety
/// `producer` is the id of one that lives.
#[inline(always)]
pub unsafe fn append_entry(producer: u64, thread: ThreadId, entry: KnownEntry) -> bool {
    const BOTH_BYTES: usize = size_of::<EntryWords>() + 8;
    // SAFETY: by the caller's promise. The check leaves room.
    unsafe {
        with_kept_chunk(producer, |kept, lease| {
            if lease.used > CHUNK_BYTES - BOTH_BYTES {
                cold_path();
                return false;
            }
            prepare_to_write(kept.chunk.wrapping_add(lease.used + PREFETCH_BYTES));
            kept.append(lease, entry.encode(thread), entry.correlation);
            true
        })
    }
}

/// False unless the call's entry is the last record in the thread's chunk.
///
/// # Safety
/// As for [`append_entry`].
#[inline(always)]
pub unsafe fn append_return(producer: u64, call: CorrelationId, at: Timestamp) -> bool {
    // SAFETY: by the caller's promise. The entry has left room.
    unsafe {
        with_kept_chunk(producer, |kept, lease| {
            if kept.open_call != call || call == NO_CALL {
                cold_path();
                return false;
            }
            kept.append(lease, encode_return(at), NO_CALL);
            true
        })
    }
}

#[inline(always)]
fn with_kept_chunk(producer: u64, body: impl FnOnce(&mut Kept, &mut Lease) -> bool) -> bool {
    match cursor().try_borrow_mut().as_deref_mut() {
        Ok(Cursor { kept, lease, .. }) if kept.producer == producer => {
            // SAFETY: a kept chunk has a lease.
            body(kept, unsafe { lease.as_mut().unwrap_unchecked() })
        }
        _ => {
            cold_path();
            false
        }
    }
}
