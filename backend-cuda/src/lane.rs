//! A thread's copy of all that the hot path must know, for as long as nothing changes and it keeps to one stream.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use gputrace_core::{Clock, CorrelationSpace, Queue, Sinks, ThreadLog};
use gputrace_cuda_driver::driver::STREAM_PER_THREAD;

use crate::api::Handle;
use crate::stream::{Stream, StreamKey};

/// In one cache line.
#[repr(align(16))]
struct Counts {
    changes: AtomicU64,
    calls: AtomicU64,
}

#[unsafe(link_section = ".data.hot")]
static COUNTS: Counts = Counts { changes: AtomicU64::new(0), calls: AtomicU64::new(0) };
/// It is then opened anew, so that even a switch of context that we did not see is soon noticed.
const MAX_LAUNCHES: u16 = 128;

/// Call after a change to anything that a lane was opened on.
pub fn close_all() {
    COUNTS.changes.fetch_add(1, SeqCst);
}

/// Read it before all that a lane is opened on.
pub fn changes() -> u64 {
    COUNTS.changes.load(SeqCst)
}

/// For a call whose entry is recorded next. A gap in the numbers would hide that a stuck kernel has started.
#[inline(always)]
pub fn number_call() -> u64 {
    COUNTS.calls.fetch_add(1, Relaxed) + 1
}

pub fn last_call() -> u64 {
    COUNTS.calls.load(Relaxed)
}

#[repr(C)]
pub struct Lane {
    /// The count of changes at which it was opened.
    opened_at: u64,
    handle: Handle,
    stream: NonNull<Stream>,
    pub context_number: u32,
    /// Zero once it is closed.
    launches_left: u16,
    pub correlations: CorrelationSpace,
    pub queue: Queue,
    pub log: ThreadLog<'static>,
    pub clock: Clock,
    /// For a default stream, the context that was current.
    context: Handle,
}

impl Lane {
    /// `None` if calls have to go through hooks.
    ///
    /// # Safety
    /// `stream` outlives it.
    pub unsafe fn new(changes: u64, key: StreamKey, stream: &Stream, sinks: &'static Sinks) -> Option<Self> {
        Some(Self {
            opened_at: changes,
            handle: key.0,
            stream: stream.into(),
            context_number: stream.context_number,
            launches_left: MAX_LAUNCHES - 1,
            correlations: sinks.correlations,
            queue: stream.queue,
            log: sinks.plain_log.as_ref()?.for_this_thread(),
            clock: sinks.clock,
            context: key.1,
        })
    }

    /// Whether a launch on that stream may take it as it is.
    #[inline(always)]
    pub fn admits(&mut self, handle: Handle) -> bool {
        let Some(left) = self.launches_left.checked_sub(1) else { return false };
        self.launches_left = left;
        self.opened_at == COUNTS.changes.load(Relaxed) && self.handle == handle && self.log.is_of_this_process()
    }

    #[inline(always)]
    pub fn stream(&self) -> &Stream {
        // SAFETY: see `new`.
        unsafe { self.stream.as_ref() }
    }

    pub fn key(&self) -> StreamKey {
        (self.handle, self.context)
    }

    pub fn close(&mut self) {
        self.launches_left = 0;
    }

    /// The thread makes a context current, which may be known. Some libraries set the same one before each launch.
    pub fn note_switch(&mut self, context: Option<Handle>) {
        if self.handle <= STREAM_PER_THREAD && context != Some(self.context) {
            self.close();
        }
    }
}
