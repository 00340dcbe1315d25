//! What each thread remembers between calls, so that a launch takes no lock.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use foldhash::fast::FixedState;
use gputrace_core::{Clock, ThreadId, digest};

use crate::api::Handle;
use crate::kernels::{Kernel, KernelKey};
use crate::stream::Stream;

/// A stream's handle, and for a default stream the current context.
pub type StreamKey = (Handle, Handle);
pub type KernelCache = HashMap<KernelKey, Kernel, FixedState>;

pub struct Thread {
    /// Of the registry, when these were true.
    epoch: u32,
    pub streams: StreamCache,
    pub kernels: KernelCache,
    pub draws: Draws,
}

/// The sampler's draw for each launch. The hot path looks at the next before it knows whether the launch is its own.
pub struct Draws(u64);

impl Draws {
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn take(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        self.0.wrapping_sub(1)
    }
}

pub struct StreamCache {
    last: Option<(StreamKey, Arc<Stream>)>,
    all: HashMap<StreamKey, Arc<Stream>, FixedState>,
}

/// Empties the thread's caches as it ends.
struct Cleaner;

thread_local! {
    /// It has no destructor, so it still works while the process exits.
    static THREAD: ManuallyDrop<RefCell<Thread>> = const { ManuallyDrop::new(RefCell::new(Thread::new(0))) };
    static CLEANER: Cleaner = const { Cleaner };
    static IS_LOGGED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread is in a call that we log.
pub fn is_logged() -> bool {
    IS_LOGGED.get()
}

#[inline(always)]
pub fn set_logged(is_logged: bool) {
    IS_LOGGED.set(is_logged);
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        if let Some(mut thread) = Thread::enter() {
            *thread = Thread::new(0);
        }
    }
}

impl Thread {
    const fn new(epoch: u32) -> Self {
        let streams = StreamCache { last: None, all: HashMap::with_hasher(FixedState::with_seed(0)) };
        Self { epoch, streams, kernels: HashMap::with_hasher(FixedState::with_seed(0)), draws: Draws(0) }
    }

    /// `None` inside another call. What the driver, another tool or we ourselves call there goes straight through.
    #[inline(always)]
    pub fn enter() -> Option<RefMut<'static, Self>> {
        // SAFETY: it lasts as long as this thread, and the guard cannot leave the thread.
        unsafe { &*THREAD.with(std::ptr::from_ref) }.try_borrow_mut().ok()
    }

    #[inline(always)]
    pub fn is_current(&self, epoch: u32) -> bool {
        self.epoch == epoch
    }

    /// Forgets everything if a handle may have changed its meaning.
    #[inline(always)]
    pub fn catch_up(&mut self, epoch: u32, clock: &Clock) {
        if !self.is_current(epoch) {
            self.forget(epoch, clock);
        }
    }

    #[cold]
    fn forget(&mut self, epoch: u32, clock: &Clock) {
        let _ = CLEANER.try_with(|_| ());
        *self = Self::new(epoch);
        // Threads that live for a few launches must not all draw alike.
        self.draws = Draws(digest([clock.now().0, ThreadId::current().0.into()]));
    }
}

impl StreamCache {
    /// The stream that was used last, if it is that one.
    #[inline(always)]
    pub fn last(&self, key: StreamKey) -> Option<&Stream> {
        self.last.as_ref().filter(|(last, _)| *last == key).map(|(_, stream)| &**stream)
    }

    #[inline(always)]
    pub fn get(&mut self, key: StreamKey, find: impl FnOnce() -> Option<Arc<Stream>>) -> Option<&Stream> {
        if self.last(key).is_none() {
            self.switch_to(key, find)?;
        }
        self.last(key)
    }

    #[inline(never)]
    fn switch_to(&mut self, key: StreamKey, find: impl FnOnce() -> Option<Arc<Stream>>) -> Option<()> {
        let stream = match self.all.get(&key) {
            Some(stream) => stream.clone(),
            None => self.all.entry(key).insert_entry(find()?).get().clone(),
        };
        self.last = Some((key, stream));
        Some(())
    }
}
