//! The product's [`Collector`]: host events go to the spool, and all else waits here for the writer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gputrace_core::guest::lock;
use gputrace_core::spool::{Producer, Spool};
use gputrace_core::{
    Clock, Collector, Config, Detail, Device, Event, Gauge, GpuOp, Library, LossReason, Notice, Op, OpKind, Sample,
    Slice, Timestamp, Track,
};

use crate::gate::Gate;
use crate::names::Names;

/// A backend that delivers more than this between two of the writer's rounds loses the rest.
const MAX_WAITING: usize = 1 << 18;

pub struct Inbox {
    producer: Producer,
    pub(crate) spool: Arc<Spool>,
    pub(crate) gate: Gate,
    /// The program's threads take this lock only for rare things, such as a notice.
    waiting: Mutex<Waiting>,
    lost: [AtomicU64; LossReason::ALL.len()],
}

/// The writer changes it for every record, so it shares no cache line with what the program's threads use.
#[repr(align(128))]
struct Waiting {
    mail: Mail,
    kernel_names: Names,
    names: Names,
}

#[derive(Default)]
pub(crate) struct Mail {
    /// An operation with no times has no end.
    pub ops: Vec<Slice>,
    pub activities: Vec<Slice>,
    /// The device, the time and the change in bytes.
    pub memory: Vec<(u32, Timestamp, i64)>,
    pub samples: Vec<Sample>,
    pub devices: Vec<Device>,
    pub libraries: Vec<Library>,
    pub notices: Vec<Notice>,
    pub has_stale_names: bool,
}

impl Inbox {
    /// `wake` has the writer make a round soon.
    pub fn new(spool: Arc<Spool>, config: &Config, clock: Clock, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let producer = Producer::new(spool.clone(), wake.clone());
        let gate = Gate::new(&config.schedule, clock, spool.clone(), wake);
        let waiting = Waiting { mail: Mail::default(), kernel_names: Names::demangling(), names: Names::plain() };
        Self { producer, spool, gate, waiting: Mutex::new(waiting), lost: Default::default() }
    }

    /// Swaps the waiting mail for `empty`, whose memory is then used again.
    pub(crate) fn take(&self, empty: &mut Mail) {
        std::mem::swap(&mut lock(&self.waiting).mail, empty);
    }

    pub(crate) fn take_losses(&self) -> impl Iterator<Item = (LossReason, u64)> {
        LossReason::ALL.iter().zip(&self.lost).map(|(&reason, count)| (reason, count.swap(0, Relaxed)))
    }

    #[inline(never)]
    fn keep(&self, event: &Event<'_>) {
        let waiting = &mut *lock(&self.waiting);
        let Mail { ops, activities, memory, samples, .. } = &waiting.mail;
        let full = ops.len() + activities.len() + memory.len() + samples.len() >= MAX_WAITING;
        match *event {
            Event::Host { .. } | Event::Profiler { .. } => {}
            Event::Op(_) | Event::Measured(..) | Event::Activity(_) | Event::Memory { .. } | Event::Sample { .. }
                if full =>
            {
                self.lost(LossReason::WriterBehind, 1)
            }
            Event::Op(op) => {
                let slice = waiting.slice_of(&op);
                waiting.mail.ops.push(slice);
            }
            Event::Measured(op, counters) => {
                let mut slice = waiting.slice_of(&op);
                if let Detail::Op(op) = &mut slice.detail {
                    op.counters = Some(counters.clone());
                }
                waiting.mail.ops.push(slice);
            }
            Event::Activity(activity) => {
                let args = activity.args.iter().map(|&(name, value)| (waiting.names.get(name.as_bytes()), value));
                let detail = Detail::Other { category: activity.category, args: args.collect() };
                let (track, name) = (activity.track, waiting.names.get(activity.name.as_bytes()));
                waiting.mail.activities.push(Slice {
                    track,
                    name,
                    start: activity.start,
                    end: Some(activity.end),
                    detail,
                });
            }
            Event::Memory { device, at, bytes } => waiting.mail.memory.push((device, at, bytes)),
            Event::Sample { device, gauge, at, value } => {
                let gauge = Gauge::Named(waiting.names.get(gauge.as_bytes()));
                waiting.mail.samples.push(Sample { device, gauge, at, value });
            }
            Event::StaleNames => waiting.mail.has_stale_names = true,
            Event::Device(device) => waiting.mail.devices.push(device.clone()),
            Event::Library(library) => waiting.mail.libraries.push(library.clone()),
            Event::Notice(notice) if waiting.mail.notices.contains(notice) => {}
            Event::Notice(notice) => waiting.mail.notices.push(notice.clone()),
        }
    }
}

impl Waiting {
    #[inline]
    fn slice_of(&mut self, op: &GpuOp<'_>) -> Slice {
        let name = match op.kind {
            OpKind::Kernel(_) => self.kernel_names.get(op.name),
            OpKind::Memcpy(copy) => self.names.get(["Memcpy ", copy.direction.name()].concat().as_bytes()),
            OpKind::Memset { .. } => self.names.get(b"Memset"),
            OpKind::Graph => self.names.get(format!("Graph {}", op.graph.map_or(0, |node| node.graph)).as_bytes()),
        };
        Slice {
            track: Track::Stream(op.queue),
            name,
            start: op.time.unwrap_or_default().0,
            end: op.time.map(|(_, end)| end),
            detail: Detail::Op(Op {
                kind: op.kind,
                correlation: op.correlation,
                graph: op.graph,
                capture: None,
                arrow: false,
                counters: None,
            }),
        }
    }
}

impl Collector for Inbox {
    #[inline(always)]
    fn record(&self, event: &Event<'_>) {
        match event {
            Event::Host { thread, at, what } => {
                self.gate.observe(*at, what);
                self.producer.append(*thread, *at, what);
            }
            Event::Profiler { starts } => self.gate.profiler(*starts),
            _ => self.keep(event),
        }
    }

    fn lost(&self, reason: LossReason, count: u64) {
        self.lost[reason as usize].fetch_add(count, Relaxed);
    }

    fn shelve(&self, name: &[u8]) -> Option<&[u8]> {
        self.producer.shelve(name)
    }
}
