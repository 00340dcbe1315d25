//! What each thread remembers between calls, so that a launch takes no lock.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::kernels::{Kernel, KernelKey};
use crate::lane::Lane;
use crate::registry::Version;
use crate::sites::Sites;
use crate::stream::{Stream, StreamKey};

pub type KernelCache = HashMap<KernelKey, Kernel, FixedState>;

/// The hot path reads the first two fields.
#[repr(C)]
pub struct Thread {
    pub sites: Sites,
    pub lane: Option<Lane>,
    /// Of the registry, when these were true.
    version: Version,
    pub streams: StreamCache,
    pub kernels: KernelCache,
}

pub struct StreamCache {
    last: Option<(StreamKey, Arc<Stream>)>,
    all: HashMap<StreamKey, Arc<Stream>, FixedState>,
}

/// Whose the driver call is that a thread is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It is in no call of ours, or in one that we left and that enqueues nothing.
    None,
    /// Ours to log, and no other tracer's.
    Logged,
    /// It enqueues work and began while we were off, so only another tracer can count it.
    LeftLaunch,
}

#[repr(C, align(64))]
struct Local {
    claim: Cell<Claim>,
    /// It has no destructor, so it still works while the process exits.
    thread: ManuallyDrop<RefCell<Thread>>,
}

/// Empties the thread's caches as it ends.
struct Cleaner;

thread_local! {
    static LOCAL: Local = const {
        Local { claim: Cell::new(Claim::None), thread: ManuallyDrop::new(RefCell::new(Thread::new(Version::NONE))) }
    };
    static CLEANER: Cleaner = const { Cleaner };
}

#[inline(always)]
fn local() -> &'static Local {
    // SAFETY: it lasts as long as this thread, and no reference to it can leave the thread.
    unsafe { &*LOCAL.with(std::ptr::from_ref) }
}

/// That of the calling thread.
pub fn claim() -> Claim {
    local().claim.get()
}

pub fn is_logged() -> bool {
    claim() == Claim::Logged
}

#[inline(always)]
pub fn set_claim(claim: Claim) {
    local().claim.set(claim);
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        if let Some(mut thread) = Thread::enter() {
            thread.forget(Version::NONE);
        }
    }
}

impl Thread {
    const fn new(version: Version) -> Self {
        let streams = StreamCache { last: None, all: HashMap::with_hasher(FixedState::with_seed(0)) };
        let kernels = HashMap::with_hasher(FixedState::with_seed(0));
        Self { version, sites: Sites::new(), lane: None, streams, kernels }
    }

    /// `None` inside another call. What the driver, another tool or we ourselves call there goes straight through.
    #[inline(always)]
    pub fn enter() -> Option<RefMut<'static, Self>> {
        local().thread.try_borrow_mut().ok()
    }

    #[inline(always)]
    pub fn is_current(&self, version: Version) -> bool {
        self.version == version
    }

    /// Forgets what may be out of date.
    pub fn catch_up(&mut self, version: Version) {
        if self.version.epoch() != version.epoch() {
            let _ = CLEANER.try_with(|_| ());
            self.forget(version);
        } else if !self.is_current(version) {
            self.sites.clear();
            self.version = version;
        }
    }

    #[cold]
    fn forget(&mut self, version: Version) {
        *self = Self::new(version);
    }
}

impl StreamCache {
    /// Only one that the thread has used before.
    #[inline(always)]
    pub fn known(&mut self, key: StreamKey) -> Option<&Stream> {
        self.get(key, || None)
    }

    #[inline(always)]
    pub fn get(&mut self, key: StreamKey, find: impl FnOnce() -> Option<Arc<Stream>>) -> Option<&Stream> {
        if self.last.as_ref().is_none_or(|(last, _)| *last != key) {
            self.switch_to(key, find)?;
        }
        self.last.as_ref().map(|(_, stream)| &**stream)
    }

    #[cold]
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
