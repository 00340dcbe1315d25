//! What the backends have delivered in one round, with its names looked up.

use gputrace_core::{
    Activity, Args, Detail, Device, Event, Gauge, GpuOp, Library, Notice, Op, OpKind, Sample, Slice, StreamProgress,
    Text, Track, Value,
};

use crate::join::MemoryChange;
use crate::names::Names;

pub struct Records {
    /// An operation with no times has no end.
    pub ops: Vec<Slice>,
    pub progress: Vec<StreamProgress>,
    pub activities: Vec<Slice>,
    pub memory: Vec<MemoryChange>,
    pub samples: Vec<Sample>,
    pub facts: Facts,
    kernel_names: Names,
    names: Names,
}

/// What is said of the process itself. It is rare, and never dropped.
#[derive(Default)]
pub struct Facts {
    pub devices: Vec<Device>,
    pub libraries: Vec<Library>,
    pub notices: Vec<Notice>,
}

impl Facts {
    /// Events of other kinds are passed over.
    pub fn add(&mut self, event: &Event<'_>) {
        match *event {
            Event::Device(device) => self.devices.push(device.clone()),
            Event::Library(library) => self.libraries.push(library.clone()),
            Event::Notice(notice) if !self.notices.contains(notice) => self.notices.push(notice.clone()),
            _ => {}
        }
    }

    pub fn append(&mut self, other: &mut Self) {
        self.devices.append(&mut other.devices);
        self.libraries.append(&mut other.libraries);
        self.notices.append(&mut other.notices);
    }
}

impl Records {
    pub fn new() -> Self {
        Self {
            ops: Vec::new(),
            progress: Vec::new(),
            activities: Vec::new(),
            memory: Vec::new(),
            samples: Vec::new(),
            facts: Facts::default(),
            kernel_names: Names::demangling(),
            names: Names::plain(),
        }
    }

    #[inline]
    pub fn add(&mut self, event: &Event<'_>) {
        match event {
            Event::Op(op) => self.add_op(op),
            &Event::Progress(progress) => self.progress.push(progress),
            Event::Activity(activity) => self.add_activity(activity),
            &Event::Memory { device, at, bytes } => self.memory.push(MemoryChange { device, at, bytes }),
            &Event::Sample { device, gauge, at, value } => {
                let gauge = Gauge::Named(self.names.get(gauge.as_bytes()));
                self.samples.push(Sample { device, gauge, at, value });
            }
            Event::Device(_) | Event::Library(_) | Event::Notice(_) => self.facts.add(event),
            Event::Host { .. } => debug_assert!(false, "host events go through the spool"),
        }
    }

    #[inline]
    fn add_op(&mut self, op: &GpuOp<'_>) {
        let slice = Slice {
            track: Track::Stream(op.queue),
            name: self.name_of(op),
            start: op.time.unwrap_or_default().0,
            end: op.time.map(|(_, end)| end),
            detail: Detail::Op(Op {
                kind: op.kind,
                correlation: op.correlation,
                graph: op.graph,
                capture: None,
                arrow: false,
                counters: op.counters.cloned(),
            }),
            args: if op.args.is_empty() { Args::NONE } else { self.args(op.args) },
        };
        self.ops.push(slice);
    }

    fn add_activity(&mut self, activity: &Activity<'_>) {
        let slice = Slice {
            track: activity.track,
            name: self.names.get(activity.name.as_bytes()),
            start: activity.start,
            end: Some(activity.end),
            detail: Detail::Other { category: activity.category },
            args: self.args(activity.args),
        };
        self.activities.push(slice);
    }

    #[inline]
    fn name_of(&mut self, op: &GpuOp<'_>) -> Text {
        match op.kind {
            OpKind::Kernel(_) => self.kernel_names.get(op.name),
            other => self.names.get(other.name(op.graph).as_bytes()),
        }
    }

    fn args(&mut self, args: &[(&str, Value)]) -> Args {
        args.iter().map(|(name, value)| (self.names.get(name.as_bytes()), value.clone())).collect()
    }
}
