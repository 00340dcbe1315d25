//! The product's [`Collector`]: host events go to the spool, and all else waits here for the writer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gputrace_core::guest::lock;
use gputrace_core::spool::{Producer, Spool};
use gputrace_core::{
    Clock, Collector, Config, Counters, Detail, Device, Event, Gauge, GpuOp, Library, LossReason, Notice, Op, OpKind,
    Sample, Slice, Timestamp, Track, demangle,
};

use crate::gate::Gate;
use crate::names::Names;

/// A backend that delivers more than this between two of the writer's rounds loses the rest.
const MAX_WAITING: usize = 1 << 18;
const NEVER: u64 = u64::MAX;

pub struct Inbox {
    producer: Producer,
    pub(crate) spool: Arc<Spool>,
    pub(crate) gate: Gate,
    /// The program's threads take this lock only for rare things, such as a notice.
    waiting: Mutex<Waiting>,
    lost: [AtomicU64; LossReason::ALL.len()],
    stale_names_since: AtomicU64,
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
}

impl Inbox {
    /// `wake` has the writer make a round soon.
    pub fn new(spool: Arc<Spool>, config: &Config, clock: Clock, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let producer = Producer::new(spool.clone(), wake.clone());
        let gate = Gate::new(&config.schedule, clock, spool.clone(), wake);
        let waiting = Waiting { mail: Mail::default(), kernel_names: Names::demangling(), names: Names::plain() };
        let stale_names_since = AtomicU64::new(NEVER);
        Self { producer, spool, gate, waiting: Mutex::new(waiting), lost: Default::default(), stale_names_since }
    }

    /// Swaps the waiting mail for `empty`, whose memory is then used again.
    pub(crate) fn take(&self, empty: &mut Mail) {
        std::mem::swap(&mut lock(&self.waiting).mail, empty);
    }

    pub(crate) fn take_losses(&self) -> impl Iterator<Item = (LossReason, u64)> {
        LossReason::ALL.iter().zip(&self.lost).map(|(&reason, count)| (reason, count.swap(0, Relaxed)))
    }

    pub(crate) fn stale_names_since(&self) -> Option<Timestamp> {
        Some(Timestamp(self.stale_names_since.load(Relaxed))).filter(|since| since.0 != NEVER)
    }

    #[inline(never)]
    fn keep(&self, event: &Event<'_>) {
        let waiting = &mut *lock(&self.waiting);
        match *event {
            Event::Host { .. } | Event::Profiler { .. } | Event::StaleNames(_) | Event::Op(_) | Event::Measured(..) => {
            }
            Event::Activity(_) | Event::Memory { .. } | Event::Sample { .. } if waiting.mail.is_full() => {
                self.lost(LossReason::WriterBehind, 1)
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
            Event::Device(device) => waiting.mail.devices.push(device.clone()),
            Event::Library(library) => waiting.mail.libraries.push(library.clone()),
            Event::Notice(notice) if waiting.mail.notices.contains(notice) => {}
            Event::Notice(notice) => waiting.mail.notices.push(notice.clone()),
        }
    }

    #[inline(never)]
    fn keep_op(&self, op: &GpuOp<'_>, counters: Option<&Arc<Counters>>) {
        let mut waiting = lock(&self.waiting);
        if waiting.mail.is_full() {
            return self.lost(LossReason::WriterBehind, 1);
        }
        let name = match op.kind {
            OpKind::Kernel(_) => match waiting.kernel_names.find(op.name) {
                Some(name) => name,
                None => {
                    // Demangling may wait for the loader's lock, whose holder may have a notice for us.
                    drop(waiting);
                    let name = demangle(op.name);
                    waiting = lock(&self.waiting);
                    waiting.kernel_names.insert(op.name, name)
                }
            },
            OpKind::Memcpy(copy) => waiting.names.get(["Memcpy ", copy.direction.name()].concat().as_bytes()),
            OpKind::Memset { .. } => waiting.names.get(b"Memset"),
            OpKind::Graph => waiting.names.get(format!("Graph {}", op.graph.map_or(0, |node| node.graph)).as_bytes()),
        };
        waiting.mail.ops.push(Slice {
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
                counters: counters.cloned(),
            }),
        });
    }
}

impl Mail {
    fn is_full(&self) -> bool {
        self.ops.len() + self.activities.len() + self.memory.len() + self.samples.len() >= MAX_WAITING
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
            Event::StaleNames(since) => _ = self.stale_names_since.fetch_min(since.0, Relaxed),
            Event::Op(op) => self.keep_op(op, None),
            Event::Measured(op, counters) => self.keep_op(op, Some(counters)),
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
