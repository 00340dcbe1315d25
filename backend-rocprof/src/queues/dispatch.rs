//! What is known of a kernel's dispatch, before it runs and after.

use std::sync::{Arc, OnceLock};

use gputrace_core::{
    CorrelationId, Event, GpuOp, GraphNode, OpKind, Queue, SampleKey, StreamProgress, Value, sample_weight,
};

use crate::clock::Interval;
use crate::code::Kernel;

#[derive(Clone)]
pub struct Dispatch {
    pub kernel: Arc<Kernel>,
    pub kind: OpKind,
    pub stream: u32,
    pub correlation: CorrelationId,
    pub graph: Option<GraphNode>,
    /// False for one that is only waited for.
    pub is_reported: bool,
    pub timing: Timing,
    /// Where a thread trace learns when it ran.
    pub ran: Option<Arc<OnceLock<Interval>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    Always,
    Sampled {
        key: SampleKey,
        weight: u32,
    },
    /// It still has a signal, which tells how far its stream has got. Its times are never read.
    Unsampled,
}

/// What there is to say of a dispatch.
pub enum DispatchReport {
    Op { dispatch: Dispatch, device: u32, time: Option<Interval>, weight: Option<(&'static str, Value)> },
    Progress(StreamProgress),
}

impl DispatchReport {
    /// `time` is `None` if the GPU gave none, or if tracing ended first.
    #[inline]
    pub fn finished(dispatch: Dispatch, device: u32, time: Option<Interval>) -> Self {
        let weight = match dispatch.timing {
            Timing::Sampled { weight: weight @ 2.., .. } => Some(sample_weight(weight)),
            _ => None,
        };
        Self::Op { dispatch, device, time, weight }
    }

    #[inline]
    pub fn event(&self) -> Event<'_> {
        match self {
            Self::Progress(progress) => Event::Progress(*progress),
            Self::Op { dispatch, device, time, weight } => Event::Op(GpuOp {
                name: &dispatch.kernel.name,
                kind: dispatch.kind,
                queue: Queue { device: *device, stream: dispatch.stream },
                time: *time,
                correlation: dispatch.correlation,
                graph: dispatch.graph,
                args: weight.as_slice(),
                counters: None,
            }),
        }
    }
}
