//! What we keep in one of the program's contexts: a latch for holds, a side stream, and events.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use gputrace_core::Timestamp;
use gputrace_cuda_driver::occupancy::Limits;
use gputrace_cuda_driver::sys::{SUCCESS, query};
use gputrace_process::guest::lock;

use crate::api::{Api, Handle};
use crate::clock::{Calibration, EventClock};
use crate::hold::{Holds, Latch};
use crate::side::SideStream;

/// Of each kind. Far more than the driver lets a program queue.
const MAX_EVENTS: usize = 1 << 15;
const ANCHOR_PERIOD_NS: u64 = 250_000_000;

#[derive(Clone, Copy)]
pub enum EventKind {
    Timed = 0,
    /// It only says that its stream has got there, and is cheaper. The value is the driver's flag for it.
    Untimed = 2,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub handle: Handle,
    kind: EventKind,
}

#[derive(Default)]
struct Pool {
    spare: Vec<Event>,
    made: usize,
}

/// What is needed to read the context's events.
#[derive(Default)]
pub struct Reading {
    /// Nothing of the context may be passed to the driver any more.
    pub is_gone: bool,
    /// The event that the clock placed last.
    pub last_event: Option<Event>,
    pub clock: EventClock,
    pub calibration: Calibration,
}

pub struct Context {
    pub handle: Handle,
    /// The driver's, which no other context ever has.
    pub id: u64,
    pub device: u32,
    pub limits: Limits,
    pub latch: Option<Arc<Latch>>,
    pub side: Option<SideStream>,
    api: &'static Api,
    pools: [Mutex<Pool>; 2],
    anchor_due: AtomicU64,
    reading: Mutex<Reading>,
}

impl Context {
    /// For the current context.
    pub fn new(api: &'static Api, handle: Handle, id: u64, gpu: (u32, Limits), holds: &Holds) -> Self {
        Self {
            handle,
            id,
            device: gpu.0,
            limits: gpu.1,
            latch: holds.new_latch(),
            side: if holds.allows_timed_events() { SideStream::new(api) } else { None },
            api,
            pools: Default::default(),
            anchor_due: AtomicU64::new(0),
            reading: Mutex::default(),
        }
    }

    /// Held while another thread than the program's passes any of the context's handles to the driver. So whoever
    /// destroys one, or begins a capture, takes it first.
    pub fn reading(&self) -> MutexGuard<'_, Reading> {
        lock(&self.reading)
    }

    /// An event that has not been recorded yet.
    pub fn take_event(&self, kind: EventKind) -> Option<Event> {
        {
            let mut pool = self.pool(kind);
            if pool.made == MAX_EVENTS || !pool.spare.is_empty() {
                return pool.spare.pop();
            }
            pool.made += 1;
        }
        // SAFETY: the pointer is writable.
        let create = || query(|event| unsafe { (self.api.create_event)(event, kind as u32) });
        let handle = self.api.relaxed(|| self.api.in_context(self.handle, create)).flatten();
        if handle.is_none() {
            self.pool(kind).made -= 1;
        }
        Some(Event { handle: handle?, kind })
    }

    pub fn give_back(&self, event: Event) {
        self.pool(event.kind).spare.push(event);
    }

    /// `stream` is of this context, and is not being captured.
    pub fn record(&self, event: Event, stream: Handle) -> bool {
        // SAFETY: the program is passing the stream to the driver, so the context and its events are live.
        unsafe { (self.api.record_event)(event.handle, stream) == SUCCESS }
    }

    pub fn is_anchor_due(&self, now: Timestamp) -> bool {
        now.0 >= self.anchor_due.load(Relaxed)
    }

    pub fn note_anchor(&self, now: Timestamp) {
        self.anchor_due.store(now.0 + ANCHOR_PERIOD_NS, Relaxed);
    }

    fn pool(&self, kind: EventKind) -> MutexGuard<'_, Pool> {
        lock(&self.pools[usize::from(matches!(kind, EventKind::Untimed))])
    }
}
