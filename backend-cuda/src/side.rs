//! A stream of our own, for the first event of a sample that follows a copy.
//!
//! A stream's events go to the engine that did its last work. After a copy, the time to change back to the compute engine
//! would then be in the sample. That is some microseconds, and on a shared GPU the whole turn of another process.
//! A stream that has never copied is on the compute engine, and so has the event only once the work can begin.

use std::sync::{Mutex, MutexGuard};

use gputrace_cuda_driver::sys::{SUCCESS, query};

use crate::api::{Api, Handle};
use crate::context::{Event, EventKind};
use crate::stream::Stream;

const NON_BLOCKING: u32 = 1;

/// A context's, with which it ends.
pub struct SideStream {
    api: &'static Api,
    handle: Handle,
    /// Marks the place in the program's stream that this one waits for.
    place: Handle,
    /// The number of the stream that it waited for last. Nobody waits for this lock.
    follows: Mutex<Option<u32>>,
}

/// The side stream, for one sample.
pub struct Claim<'a> {
    side: &'a SideStream,
    stream: Handle,
    _follows: MutexGuard<'a, Option<u32>>,
}

impl SideStream {
    /// For the current context. Making a stream may wait for the device, so call it before the context has any work.
    pub fn new(api: &'static Api) -> Option<Self> {
        // SAFETY: the pointers are writable.
        let (handle, place) = unsafe {
            let handle = query(|stream| (api.create_stream)(stream, NON_BLOCKING))?;
            (handle, query(|event| (api.create_event)(event, EventKind::Untimed as u32))?)
        };
        Some(Self { api, handle, place, follows: Mutex::default() })
    }

    /// `None` while it waits for another stream, for which this one would then have to wait too.
    pub fn claim(&self, stream: &Stream) -> Option<Claim<'_>> {
        let mut follows = self.follows.try_lock().ok()?;
        // SAFETY: the program is launching in the context, so that is live.
        let is_idle = || self.api.relaxed(|| unsafe { (self.api.query_stream)(self.handle) }) == SUCCESS;
        if *follows != Some(stream.queue.stream) && !is_idle() {
            return None;
        }
        *follows = Some(stream.queue.stream);
        Some(Claim { side: self, stream: stream.handle, _follows: follows })
    }
}

impl Claim<'_> {
    /// Has the events happen after the stream's work so far, and before any that follows. It is not being captured.
    pub fn record(&self, extra: Option<Event>, before: Event) -> bool {
        let SideStream { api, handle, place, .. } = *self.side;
        // SAFETY: as in `claim`, and the events are of that context.
        unsafe {
            (api.record_event)(place, self.stream) == SUCCESS
                && (api.wait_for_event)(handle, place, 0) == SUCCESS
                && extra.into_iter().chain([before]).all(|event| (api.record_event)(event.handle, handle) == SUCCESS)
                && (api.wait_for_event)(self.stream, before.handle, 0) == SUCCESS
        }
    }
}
