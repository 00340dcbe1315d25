//! What each thread remembers between calls, so that a launch takes no lock.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use foldhash::fast::FixedState;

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
        Self { epoch, streams, kernels: HashMap::with_hasher(FixedState::with_seed(0)) }
    }

    /// `None` inside another call. What the driver, another tool or we ourselves call there goes straight through.
    #[inline(always)]
    pub fn enter() -> Option<RefMut<'static, Self>> {
        // SAFETY: it lasts as long as this thread, and the guard cannot leave the thread.
        unsafe { &*THREAD.with(std::ptr::from_ref) }.try_borrow_mut().ok()
    }

    /// Forgets everything if a handle may have changed its meaning.
    #[inline(always)]
    pub fn catch_up(&mut self, epoch: u32) {
        if self.epoch != epoch {
            self.forget(epoch);
        }
    }

    #[cold]
    fn forget(&mut self, epoch: u32) {
        let _ = CLEANER.try_with(|_| ());
        *self = Self::new(epoch);
    }
}

impl StreamCache {
    #[inline(always)]
    pub fn get(&mut self, key: StreamKey, find: impl FnOnce() -> Option<Arc<Stream>>) -> Option<&Stream> {
        if self.last.as_ref().is_none_or(|(last, _)| *last != key) {
            self.switch_to(key, find)?;
        }
        self.last.as_ref().map(|(_, stream)| &**stream)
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
