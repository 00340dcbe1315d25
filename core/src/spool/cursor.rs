//! A thread's place in a spool.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::hint::cold_path;

use gputrace_process::cache::prepare_to_write;

use super::CHUNK_BYTES;
use super::codec::{Encoder, MAX_FIXED_BYTES, TextHints};
use super::gap_notes::Note;
use super::protocol::{KeptSlot, Lease};
use super::string_table::StringTable;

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
}

impl Kept {
    pub const NONE: Self = Self { producer: 0, chunk: std::ptr::null_mut(), slot: KeptSlot::NONE };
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

/// Commits a record with no text of its own, unless the thread keeps no chunk with room for it.
///
/// # Safety
/// `producer` is the id of one that lives.
#[inline(always)]
pub unsafe fn append_to_kept_chunk(
    producer: u64,
    strings: StringTable<'_>,
    encode: impl FnOnce(&mut Encoder<'_>) -> Option<()>,
) -> Option<()> {
    let Ok(mut cursor) = cursor().try_borrow_mut() else {
        cold_path();
        return None;
    };
    let Cursor { kept, lease, hints, .. } = &mut *cursor;
    if kept.producer != producer {
        cold_path();
        return None;
    }
    // SAFETY: a kept chunk has a lease.
    let lease = unsafe { lease.as_mut().unwrap_unchecked() };
    if lease.used > CHUNK_BYTES - MAX_FIXED_BYTES {
        cold_path();
        return None;
    }
    let end = kept.chunk.wrapping_add(lease.used);
    // SAFETY: the spool lives, and the chunk is Busy under this thread's lease and has that much room.
    unsafe {
        let (used, buffer) = (lease.used, std::slice::from_raw_parts_mut(end, MAX_FIXED_BYTES));
        let mut encoder = Encoder { earlier: &[], buffer, used: 0, hints, strings };
        encode(&mut encoder)?;
        lease.used = used + encoder.used;
        kept.slot.commit(lease.used);
    }
    prepare_to_write(end.wrapping_add(PREFETCH_BYTES));
    Some(())
}
