//! What each of the program's threads remembers between callbacks. It is one thread-local, because in a shared
//! library each look-up is a function call.

use std::cell::{Cell, OnceCell};

use gputrace_core::{CallLog, ExpectedOps, ThreadLog};

use super::streams::StreamCache;
use crate::activity::KindsOn;

#[repr(C, align(64))]
pub struct ThreadState {
    /// Set while we call the driver ourselves, or may.
    ignores_callbacks: Cell<bool>,
    /// The running call added a node to a graph, so it was captured and not run.
    captured: Cell<bool>,
    /// Whether it has made a call that was recorded.
    has_called: Cell<bool>,
    /// The last recorded driver call that could enqueue. A runtime call around it has the same correlation.
    enqueued_by_driver: Cell<Option<u32>>,
    /// The kinds that were on as the running call began.
    kinds_at_entry: Cell<KindsOn>,
    /// From its first launch on.
    log: OnceCell<ThreadLog<'static>>,
    /// What the graph launch that is returning leaves to come.
    ops_of_graph: Cell<ExpectedOps>,
    streams: StreamCache,
}

thread_local! {
    static THREAD: ThreadState = const {
        ThreadState {
            ignores_callbacks: Cell::new(false),
            captured: Cell::new(false),
            has_called: Cell::new(false),
            enqueued_by_driver: Cell::new(None),
            kinds_at_entry: Cell::new(KindsOn::NONE),
            log: OnceCell::new(),
            ops_of_graph: Cell::new(ExpectedOps::NONE),
            streams: StreamCache::new(),
        }
    };
}

impl ThreadState {
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: it has no destructor, so it lasts as long as this thread, and a reference cannot leave the thread.
        unsafe { &*THREAD.with(std::ptr::from_ref) }
    }

    /// Returns false if the callback is for a call of our own. Otherwise [`Self::end_callback`] must follow.
    #[inline(always)]
    pub fn begin_callback(&self) -> bool {
        !self.ignores_callbacks.replace(true)
    }

    pub fn is_in_own_call(&self) -> bool {
        self.ignores_callbacks.get()
    }

    #[inline(always)]
    pub fn end_callback(&self) {
        self.ignores_callbacks.set(false);
    }

    #[inline(always)]
    pub fn set_captured(&self, captured: bool) {
        self.captured.set(captured);
    }

    #[inline(always)]
    pub(super) fn is_captured(&self) -> bool {
        self.captured.get()
    }

    #[inline(always)]
    pub(super) fn is_first_call(&self) -> bool {
        !self.has_called.replace(true)
    }

    #[inline(always)]
    pub(super) fn set_enqueued_by_driver(&self, correlation: u32) {
        self.enqueued_by_driver.set(Some(correlation));
    }

    #[inline(always)]
    pub(super) fn was_enqueued_by_driver(&self, correlation: u32) -> bool {
        self.enqueued_by_driver.get() == Some(correlation)
    }

    #[inline(always)]
    pub fn set_kinds_at_entry(&self, kinds: KindsOn) {
        self.kinds_at_entry.set(kinds);
    }

    #[inline(always)]
    pub(super) fn kinds_at_entry(&self) -> KindsOn {
        self.kinds_at_entry.get()
    }

    /// A forked child finds none.
    #[inline(always)]
    pub(super) fn log(&self) -> Option<&ThreadLog<'static>> {
        self.log.get().filter(|log| log.is_of_this_process())
    }

    pub(super) fn open_log(&self, log: &'static CallLog) {
        self.log.get_or_init(|| log.for_this_thread());
    }

    pub(super) fn set_ops_of_graph(&self, ops: ExpectedOps) {
        self.ops_of_graph.set(ops);
    }

    pub(super) fn ops_of_graph(&self) -> ExpectedOps {
        self.ops_of_graph.get()
    }

    #[inline(always)]
    pub(super) fn streams(&self) -> &StreamCache {
        &self.streams
    }
}

/// Keeps our own driver calls out of the trace.
pub fn unobserved(calls: impl FnOnce()) {
    let ignores_callbacks = &ThreadState::current().ignores_callbacks;
    let before = ignores_callbacks.replace(true);
    calls();
    ignores_callbacks.set(before);
}
