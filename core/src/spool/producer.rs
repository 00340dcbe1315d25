//! The program's side of the spool: no lock, no allocation, and no system call but a rare wake-up.
#![allow(unsafe_code)]

use std::hint::cold_path;
use std::ptr::from_ref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::codec::{Encoder, MAX_FIXED_BYTES, MAX_RECORD_BYTES, TextHints};
use super::cursor::{Cursor, Kept, NO_CALL, PREFETCH_BYTES, append_entry, append_return, cursor};
use super::protocol::Lease;
use super::{CHUNK_BYTES, CHUNKS, KnownCall, KnownEntry, KnownWork, Spool};
use crate::{ApiReturn, ApiStatus, CorrelationId, ExpectedOps, HostEvent, ThreadId, Timestamp};
use gputrace_process::cache::prepare_to_write;
use gputrace_process::guest;

/// From this many taken chunks on, besides those that are kept, the writer is woken before its period is over.
const WAKE_AT_CHUNKS: usize = 32;
const MAX_KEEPERS: u64 = 64;

const LINE_BYTES: usize = 64;

/// It changes nothing, but spares the checks of the index.
#[inline(always)]
fn in_bounds(mut lease: Lease) -> Lease {
    lease.index = lease.index.min(CHUNKS - 1);
    lease
}

/// No `thread_local`, whose destructor would be registered under the loader's lock, in the middle of a driver's call.
static KEEPERS_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

fn make_keepers_key() {
    unsafe extern "C" fn thread_ends(producer: *mut libc::c_void) {
        // SAFETY: only a producer that lasts is ever set.
        unsafe { &*producer.cast::<Producer>() }.give_up_chunk();
    }
    let mut key = 0;
    // SAFETY: the place is writable, and the library is never unloaded.
    if KEEPERS_KEY.get().is_none() && unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) } == 0 {
        let _ = KEEPERS_KEY.set(key);
    }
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
        make_keepers_key();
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

    /// `None` unless each text came from [`Self::intern`], or is empty.
    pub fn known_call(&self, work: KnownWork, name: &[u8], kernel: &[u8]) -> Option<KnownCall> {
        KnownCall::new(self.spool.strings(), work, name, kernel)
    }

    /// Has the calling thread keep its chunks until it ends, if not too many do.
    #[cold]
    pub fn keep_chunks_for_life(&'static self) {
        // SAFETY: the key is live, and its destructor takes a producer.
        if KEEPERS_KEY.get().is_some_and(|&key| unsafe { libc::pthread_setspecific(key, from_ref(self).cast()) } == 0) {
            self.keep_chunks();
        }
    }

    /// The thread must [give them up](Self::give_up_chunk).
    pub(super) fn keep_chunks(&self) {
        self.with_own_cursor(|cursor| {
            let states = self.spool.states();
            let is_free = |keepers| (keepers < MAX_KEEPERS).then_some(keepers + 1);
            if !cursor.keeps && states.header.keepers.try_update(Relaxed, Relaxed, is_free).is_ok() {
                cursor.keeps = true;
                cursor.lease = cursor.lease.filter(|&lease| states.resume(lease));
            }
        });
    }

    pub(super) fn give_up_chunk(&self) {
        self.with_own_cursor(|cursor| {
            let states = self.spool.states();
            if std::mem::take(&mut cursor.keeps) {
                states.header.keepers.fetch_sub(1, Relaxed);
                if let Some(lease) = cursor.lease {
                    states.commit(lease);
                }
            }
        });
    }

    pub fn known_calls(&self, thread: ThreadId) -> KnownCalls<'_> {
        KnownCalls { id: self.id, generation: self.generation, thread, producer: self }
    }

    /// The usual case. Inlined into each hook, it keeps only the code for that hook's kind of event,
    /// which it can do because the event is a copy that nothing else sees.
    #[inline(always)]
    fn append_to_own_chunk(&self, thread: ThreadId, at: Timestamp, event: HostEvent<'_>) -> Option<()> {
        let Ok(mut cursor) = cursor().try_borrow_mut() else {
            cold_path();
            return None;
        };
        let Cursor { kept, producer, lease: Some(held), dropped_last: false, keeps, hints, .. } = &mut *cursor else {
            cold_path();
            return None;
        };
        let mut lease = in_bounds(*held);
        if *producer != self.id || !(*keeps || self.spool.states().resume(lease)) {
            cold_path();
            return None;
        }
        let ahead = self.spool.chunk(lease.index).cast::<u8>().wrapping_add(lease.used + PREFETCH_BYTES);
        // SAFETY: the chunk is Busy under this thread's lease.
        let mut encoder = unsafe { self.encoder(lease, hints) };
        let written = encoder.event(thread, at, &event);
        let added = written.map_or(0, |()| encoder.used);
        lease.used += added;
        held.used = lease.used;
        kept.open_call = NO_CALL;
        self.commit(lease, *keeps);
        // With no branch for a short record, since one that hangs on its place in the line is often mispredicted.
        prepare_to_write(ahead.wrapping_add(added));
        if added > LINE_BYTES {
            cold_path();
            for offset in (0..added).step_by(LINE_BYTES) {
                prepare_to_write(ahead.wrapping_add(offset));
            }
        }
        written
    }

    /// # Safety
    /// The chunk is Busy under the calling thread's `lease` for `'a`.
    #[inline(always)]
    unsafe fn encoder<'a>(&'a self, lease: Lease, hints: &'a mut TextHints) -> Encoder<'a> {
        let start = self.spool.chunk(lease.index).cast::<u8>();
        // SAFETY: nobody writes to the committed bytes, and nobody else touches the others.
        let (earlier, buffer) = unsafe {
            let rest = std::slice::from_raw_parts_mut(start.add(lease.used), CHUNK_BYTES - lease.used);
            (std::slice::from_raw_parts(start, lease.used), rest)
        };
        Encoder { earlier, buffer, used: 0, hints, strings: self.spool.strings() }
    }

    #[inline(always)]
    fn commit(&self, lease: Lease, keeps: bool) {
        if keeps { self.spool.states().commit_and_keep(lease) } else { self.spool.states().commit(lease) }
    }

    /// `None` in a forked child, and if a signal handler has interrupted another use of the cursor.
    fn with_own_cursor<T>(&self, body: impl FnOnce(&mut Cursor) -> T) -> Option<T> {
        let mut cursor = cursor().try_borrow_mut().ok().filter(|_| self.generation == guest::generation())?;
        if cursor.producer != self.id {
            *cursor = Cursor::new(self.id);
        }
        cursor.kept = Kept::NONE;
        let result = body(&mut cursor);
        if let Some(lease) = cursor.lease.filter(|_| cursor.keeps && !cursor.dropped_last) {
            let (chunk, slot) = (self.spool.chunk(lease.index).cast(), self.spool.states().kept_slot(lease));
            cursor.kept = Kept { producer: self.id, chunk, slot, open_call: NO_CALL };
        }
        Some(result)
    }

    #[cold]
    #[inline(never)]
    fn append_anywhere(&self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) {
        let committed = self.with_own_cursor(|cursor| {
            let committed = match self.write(cursor, thread, |encoder| encoder.event(thread, at, event)) {
                Ok(()) => true,
                Err(Refusal::NoChunk) => false,
                Err(Refusal::LargerThanAChunk) => self.write_in_fragments(cursor, thread, at, event),
            };
            cursor.dropped_last = !committed;
            if !committed && cursor.note.is_none() {
                cursor.note = self.spool.gap_notes().post(thread, self.spool.dropped());
            }
            committed
        });
        if committed != Some(true) {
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
        let mut held = cursor.lease.take().filter(|&lease| cursor.keeps || states.resume(lease));
        loop {
            let fresh = held.is_none();
            let mut lease = held.take().or_else(|| self.claim()).ok_or(Refusal::NoChunk)?;
            // SAFETY: the chunk is Busy under this thread's lease.
            let mut encoder = unsafe { self.encoder(lease, &mut cursor.hints) };
            let fits = (!cursor.dropped_last || encoder.gap(thread).is_some()) && encode(&mut encoder).is_some();
            if !fits && !fresh {
                states.close(lease);
                continue;
            }
            if fits {
                lease.used += encoder.used;
                cursor.dropped_last = false;
                if let Some(note) = cursor.note.take() {
                    self.spool.gap_notes().remove(note);
                }
            }
            self.commit(lease, cursor.keeps);
            cursor.lease = Some(lease);
            return if fits { Ok(()) } else { Err(Refusal::LargerThanAChunk) };
        }
    }

    fn claim(&self) -> Option<Lease> {
        let (lease, taken) = self.spool.states().claim()?;
        if taken >= WAKE_AT_CHUNKS + self.spool.states().header.keepers.load(Relaxed) as usize {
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
        let mut encoder = Encoder {
            earlier: &[],
            buffer: &mut buffer,
            used: 0,
            hints: &mut TextHints::new(),
            strings: self.spool.strings(),
        };
        let Some(used) = encoder.event(thread, at, event).map(|()| encoder.used) else { return false };
        let pieces = buffer[..used].chunks(CHUNK_BYTES - MAX_FIXED_BYTES);
        let last = pieces.len() - 1;
        pieces.enumerate().all(|(index, piece)| {
            self.write(cursor, thread, |encoder| encoder.fragment(thread, index == 0, index == last, piece)).is_ok()
        })
    }
}

/// Appends for one thread as [`Producer::append`] does. If that keeps its chunks, it does not even read the producer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KnownCalls<'a> {
    id: u64,
    generation: u32,
    thread: ThreadId,
    producer: &'a Producer,
}

impl KnownCalls<'_> {
    #[inline(always)]
    pub fn is_of_this_process(&self) -> bool {
        self.generation == guest::generation()
    }

    /// Only if it [is of this process](Self::is_of_this_process).
    #[inline(always)]
    pub fn enter(&self, entry: KnownEntry) {
        // SAFETY: the producer is borrowed.
        if !unsafe { append_entry(self.id, self.thread, entry) } {
            self.enter_anywhere(&{ entry });
        }
    }

    /// For a call that has succeeded. If it was entered as a known one, `work` gives that one's.
    #[inline(always)]
    pub fn exit(&self, at: Timestamp, correlation: CorrelationId, work: impl FnOnce() -> ExpectedOps) {
        // SAFETY: the producer is borrowed. A signal's handler may have forked during the call.
        if !self.is_of_this_process() || !unsafe { append_return(self.id, correlation, at) } {
            self.exit_anywhere(at, correlation, work);
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_anywhere(&self, entry: &KnownEntry) {
        if let Some(call) = entry.api_call(self.producer.spool.strings()) {
            self.producer.append_anywhere(self.thread, entry.at, &HostEvent::Enter(call));
        }
    }

    #[cold]
    #[inline(never)]
    fn exit_anywhere(&self, at: Timestamp, correlation: CorrelationId, work: impl FnOnce() -> ExpectedOps) {
        let result = ApiReturn { correlation, status: ApiStatus::Success, work: work() };
        self.producer.append(self.thread, at, &HostEvent::Exit(result));
    }
}
