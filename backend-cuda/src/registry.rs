//! The contexts and streams that the program has used, by their handles.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use gputrace_core::{Event, Sinks};
use gputrace_cuda_driver::driver::{Driver, STREAM_PER_THREAD};
use gputrace_cuda_driver::sys::query;
use gputrace_process::guest::lock;

use crate::api::{Api, Handle};
use crate::context::Context;
use crate::hold::Holds;
use crate::stream::Stream;
use crate::{devices, lane};

#[derive(Default)]
struct Known {
    contexts: Vec<Arc<Context>>,
    /// By the ids of the context and the stream, which are never used again.
    streams: HashMap<(u64, u64), Arc<Stream>>,
}

/// Of what threads may remember. It changes whenever their sites may be out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    /// No registry has it.
    pub const NONE: Self = Self(0);
    const EPOCH: u64 = 1 << 32;

    /// Changes whenever a handle may have come to mean something else.
    pub fn epoch(self) -> u64 {
        self.0 / Self::EPOCH
    }
}

pub struct Registry {
    version: AtomicU64,
    /// How many streams have begun a capture and not ended it.
    captures: AtomicU32,
    trusts_addresses: AtomicBool,
    contexts_met: AtomicU32,
    api: &'static Api,
    driver: &'static Driver,
    sinks: &'static Sinks,
    pub holds: Holds,
    /// It is never held across a call to the driver.
    known: Mutex<Known>,
}

impl Registry {
    pub fn new(api: &'static Api, driver: &'static Driver, sinks: &'static Sinks) -> Self {
        Self {
            // A forked child's first thread has its parent's caches.
            version: AtomicU64::new(Version::EPOCH + (u64::from(gputrace_process::guest::generation()) << 56)),
            captures: AtomicU32::new(0),
            trusts_addresses: AtomicBool::new(true),
            contexts_met: AtomicU32::new(0),
            api,
            driver,
            sinks,
            holds: Holds::new(api, sinks),
            known: Mutex::default(),
        }
    }

    #[inline(always)]
    pub fn version(&self) -> Version {
        Version(self.version.load(Relaxed))
    }

    /// Has every thread forget what it knows of handles.
    pub fn invalidate(&self) {
        self.version.fetch_add(Version::EPOCH, Relaxed);
        lane::close_all();
    }

    pub fn invalidate_sites(&self) {
        self.version.fetch_add(1, SeqCst);
        lane::close_all();
    }

    pub fn has_had_one_context(&self) -> bool {
        self.contexts_met.load(SeqCst) == 1
    }

    /// Whether an address means the same memory for as long as the version lasts.
    pub fn trusts_addresses(&self) -> bool {
        self.trusts_addresses.load(SeqCst)
    }

    /// For good. Only the first call costs the threads their sites, since a pool's user frees all the time.
    pub fn distrust_addresses(&self) {
        if self.trusts_addresses() {
            self.trusts_addresses.store(false, SeqCst);
            self.invalidate_sites();
        }
    }

    #[inline(always)]
    pub fn is_any_capturing(&self) -> bool {
        self.captures.load(SeqCst) != 0
    }

    pub fn note_capturing(&self, stream: &Stream, is_capturing: bool) {
        if stream.began_capture.swap(is_capturing, Relaxed) != is_capturing {
            self.captures.fetch_add(if is_capturing { 1 } else { u32::MAX }, SeqCst);
            lane::close_all();
        }
    }

    /// `None` for a stream that is being captured, of which we must ask the driver nothing, or that it does not know.
    #[cold]
    pub fn find(&self, handle: Handle) -> Option<Arc<Stream>> {
        if self.api.may_be_capturing(handle) {
            return None;
        }
        self.api.relaxed(|| {
            // SAFETY: the program is passing the stream to the driver, and the pointers are writable.
            let (context, id) = unsafe {
                let context = query(|context| (self.api.stream_context)(handle, context))?;
                (self.context(context)?, query(|id| (self.api.stream_id)(handle, id))?)
            };
            let streams = &mut lock(&self.known).streams;
            let new = || Arc::new(Stream::new(context.clone(), handle, id as u32));
            Some(streams.entry((context.id, id)).or_insert_with(new).clone())
        })
    }

    fn context(&self, handle: Handle) -> Option<Arc<Context>> {
        // SAFETY: the driver has just given the context, and the pointer is writable.
        let id = query(|id| unsafe { (self.api.context_id)(handle, id) })?;
        let find = |known: &Known| known.contexts.iter().find(|context| context.id == id).cloned();
        if let Some(context) = find(&lock(&self.known)) {
            return Some(context);
        }
        let context = self.api.in_context(handle, || {
            // SAFETY: the pointer is writable.
            let device = query(|device| unsafe { (self.api.current_device)(device) })?;
            let (description, limits) = devices::describe(self.api, self.driver, device);
            self.sinks.collector.record(&Event::Device(&description));
            Some(Arc::new(Context::new(self.api, handle, id, (device, limits), &self.holds)))
        })??;
        let mut known = lock(&self.known);
        find(&known).or_else(|| {
            known.contexts.push(context.clone());
            self.contexts_met.fetch_add(1, SeqCst);
            lane::close_all();
            Some(context)
        })
    }

    pub fn contexts(&self) -> Vec<Arc<Context>> {
        lock(&self.known).contexts.clone()
    }

    pub fn streams(&self, is_wanted: impl Fn(&Stream) -> bool) -> Vec<Arc<Stream>> {
        lock(&self.known).streams.values().filter(|stream| is_wanted(stream)).cloned().collect()
    }

    pub fn remove_context(&self, gone: &Context) {
        for stream in self.streams(|stream| stream.context.id == gone.id) {
            self.note_capturing(&stream, false);
        }
        let mut known = lock(&self.known);
        known.contexts.retain(|context| context.id != gone.id);
        known.streams.retain(|(context, _), _| *context != gone.id);
        self.invalidate();
    }

    /// Forgets the streams that have ended, once their events have been read. A thread's own ends with the thread.
    pub fn prune(&self) {
        lock(&self.known).streams.retain(|_, stream| {
            let is_orphan = stream.handle == STREAM_PER_THREAD && Arc::strong_count(stream) == 1;
            let has_ended = stream.is_destroyed.load(Relaxed) || is_orphan && !stream.began_capture.load(Relaxed);
            !has_ended || !stream.pending().is_empty()
        });
    }
}
