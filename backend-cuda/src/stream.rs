//! One of the program's streams: what has been launched on it, our events in it, and how far it has got.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use gputrace_core::{CorrelationId, Direction, OpKind, Queue, SampleKey, Timestamp};
use gputrace_process::guest::lock;

use crate::api::Handle;
use crate::context::{Context, Event};
use crate::graphs::Executable;
use crate::kernels::Name;
use crate::parameters::Parameters;

/// A hang is placed among at most this many launches. A marker takes its thread some 4 µs, so there are fewer while the
/// GPU waits for the host.
const LAUNCHES_PER_MARKER: u32 = 32;
const LAUNCHES_PER_MARKER_WHILE_HOST_BOUND: u32 = 128;
/// A stream's first held samples all measure the events' own gap, and then one in so many.
const FIRST_CALIBRATIONS: u32 = 8;
const SAMPLES_PER_CALIBRATION: u32 = 16;

/// A stream's handle, and for a default stream the current context.
pub type StreamKey = (Handle, Handle);

/// How a launch is timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// With the stream held. Only for a call that is not expected to wait for the GPU.
    Held,
    /// For work that is long beside the host's time to launch it.
    Unheld,
    /// The same, for a launch that may first have to load code.
    Loading,
}

/// A launch that is being timed.
pub struct Work {
    pub correlation: CorrelationId,
    pub kind: OpKind,
    pub method: Method,
    /// A kernel's.
    pub name: Option<Name>,
    pub parameters: Parameters,
    pub graph: Option<Arc<Executable>>,
    /// With its weight, if the sampler chose it.
    pub chosen: Option<(SampleKey, u32)>,
    /// The stream may have been on a copy engine, so its first event is in the side stream.
    pub follows_copy: bool,
}

impl Work {
    /// How far the times of such work may be off on average, however many are taken.
    pub fn error_ns(&self, duration_ns: u64) -> u64 {
        let fixed_ns = match (self.method, self.kind) {
            (Method::Held, _) if self.follows_copy => 1_500,
            (Method::Held, OpKind::Kernel(_)) if self.parameters == Parameters::Small => 300,
            // Every sample may start 0.85 µs late, and a third of that is taken off.
            (Method::Held, OpKind::Kernel(_)) if self.parameters == Parameters::Large => 600,
            (Method::Held, OpKind::Kernel(_) | OpKind::Memset { .. } | OpKind::Graph) => 1_000,
            (Method::Held, OpKind::Memcpy(copy)) if copy.direction == Direction::DeviceToDevice => 1_000,
            // The host's time to launch, or the stream's to change over to a copy engine.
            _ => 10_000,
        };
        fixed_ns + duration_ns / 50
    }
}

/// The events around a launch.
#[derive(Clone, Copy)]
pub struct Bracket {
    /// Right before `before`, for the calibration.
    pub extra: Option<Event>,
    pub before: Event,
    pub after: Event,
    /// `before` did not happen earlier.
    pub earliest: Timestamp,
    /// Nor did the work begin earlier, if its launch had to load code first.
    pub loaded_at: Option<Timestamp>,
}

pub enum Contents {
    Marker(Event),
    /// A timed event that was recorded at that time, with the stream idle.
    Anchor(Event, Timestamp),
    Sample(Bracket, Box<Work>),
}

pub struct Pending {
    /// The stream's last launch before the last of these events.
    pub launch: CorrelationId,
    pub contents: Contents,
}

impl Pending {
    /// The last event, and the last launch before it.
    pub fn end(&self) -> (Event, CorrelationId) {
        match &self.contents {
            Contents::Marker(event) | Contents::Anchor(event, _) => (*event, self.launch),
            Contents::Sample(bracket, _) => (bracket.after, self.launch),
        }
    }
}

#[derive(Default)]
pub struct Progress {
    /// All up to this launch had finished by that time.
    pub finished: (CorrelationId, Timestamp),
    /// What the writer has been told of that.
    pub told: CorrelationId,
    /// The stream's last launch at the last harvest.
    pub seen: CorrelationId,
}

/// A launch touches only the first cache line.
#[repr(C, align(64))]
pub struct Stream {
    /// The launch that was entered last, and the one that returned last.
    entered: AtomicU64,
    returned: AtomicU64,
    launches_until_marker: AtomicU32,
    /// The low bits of its context's id.
    pub context_number: u32,
    pub queue: Queue,
    pub handle: Handle,
    pub context: Arc<Context>,
    held_samples: AtomicU32,
    last_on_copy_engine: AtomicU64,
    /// Whether the last harvest found an event that had yet to happen. True until the first.
    pub is_behind: AtomicBool,
    /// A capture was begun on it, and has not ended.
    pub began_capture: AtomicBool,
    /// Set and read under the context's `reading`.
    pub is_destroyed: AtomicBool,
    /// Oldest first. Neither lock is held across a call to the driver.
    pending: Mutex<VecDeque<Pending>>,
    progress: Mutex<Progress>,
}

impl Stream {
    pub fn new(context: Arc<Context>, handle: Handle, number: u32) -> Self {
        Self {
            entered: AtomicU64::new(0),
            returned: AtomicU64::new(0),
            launches_until_marker: AtomicU32::new(0),
            context_number: context.id as u32,
            queue: Queue { device: context.device, stream: number },
            handle,
            context,
            held_samples: AtomicU32::new(0),
            last_on_copy_engine: AtomicU64::new(u64::MAX),
            is_behind: AtomicBool::new(true),
            began_capture: AtomicBool::new(false),
            is_destroyed: AtomicBool::new(false),
            pending: Mutex::default(),
            progress: Mutex::default(),
        }
    }

    /// Returns whether no other thread seems to be launching on it. Threads that share a stream may miss each other here.
    #[inline(always)]
    pub fn enter(&self, launch: CorrelationId) -> bool {
        let is_alone = self.entered.load(Relaxed) == self.returned.load(Relaxed);
        self.entered.store(launch.0, Relaxed);
        is_alone
    }

    pub fn was_entered_last(&self, launch: CorrelationId) -> bool {
        self.entered.load(Relaxed) == launch.0
    }

    #[inline(always)]
    pub fn leave(&self, launch: CorrelationId) {
        self.returned.store(launch.0, Relaxed);
    }

    pub fn last_launch(&self) -> CorrelationId {
        CorrelationId(self.returned.load(Relaxed))
    }

    pub fn note_on_copy_engine(&self, launch: CorrelationId) {
        self.last_on_copy_engine.store(launch.0, Relaxed);
    }

    /// False from when another such launch is noted until it has returned.
    pub fn was_last_on_copy_engine(&self) -> bool {
        self.last_on_copy_engine.load(Relaxed) == self.returned.load(Relaxed)
    }

    /// Call once for each launch that is not timed.
    #[inline(always)]
    pub fn is_marker_due(&self) -> bool {
        let left = self.launches_until_marker.load(Relaxed);
        if left == 0 {
            self.postpone_marker();
            return true;
        }
        self.launches_until_marker.store(left - 1, Relaxed);
        false
    }

    #[cold]
    fn postpone_marker(&self) {
        let launches =
            if self.is_behind.load(Relaxed) { LAUNCHES_PER_MARKER } else { LAUNCHES_PER_MARKER_WHILE_HOST_BOUND };
        self.launches_until_marker.store(launches - 1, Relaxed);
    }

    pub fn mark_next_launch(&self) {
        self.launches_until_marker.store(0, Relaxed);
    }

    pub fn is_calibration_due(&self) -> bool {
        let samples = self.held_samples.load(Relaxed);
        samples < FIRST_CALIBRATIONS || samples.is_multiple_of(SAMPLES_PER_CALIBRATION)
    }

    pub fn count_held_sample(&self) {
        self.held_samples.fetch_add(1, Relaxed);
    }

    pub fn add(&self, pending: Pending) {
        self.postpone_marker();
        self.pending().push_back(pending);
    }

    pub fn pending(&self) -> MutexGuard<'_, VecDeque<Pending>> {
        lock(&self.pending)
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    pub fn note_finished(&self, launch: CorrelationId, at: Timestamp) {
        let finished = &mut self.progress().finished;
        if launch > finished.0 {
            *finished = (launch, at);
        }
    }

    /// The program has waited for it, from when `launch` was its last.
    pub fn note_synchronized(&self, launch: CorrelationId, at: Timestamp) {
        self.note_finished(launch, at);
        // Not now: the program may count on finding the stream idle.
        if self.context.is_anchor_due(at) {
            self.mark_next_launch();
        } else if launch == self.last_launch() && self.launches_until_marker.load(Relaxed) > 0 {
            // The wait has told what a marker would.
            self.postpone_marker();
        }
    }

    pub fn is_known_idle(&self) -> bool {
        self.progress().finished.0 >= self.last_launch()
    }
}
