//! What a batch says for whoever may have to finish the trace in its writer's place.

use crate::{Args, CorrelationId, Losses, Queue, StreamProgress, Text, ThreadId, Timestamp, Totals};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handover {
    /// All that has been drawn as lost so far, also in segments that a ring has dropped.
    pub lost: Losses,
    /// How many of the windows' edges have been taken in.
    pub edges: u64,
    /// `None` between windows, and before the first edge.
    pub window_opened: Option<Timestamp>,
    pub fault: Option<Text>,
    /// Only in a segment with which a ring may come to begin: the launches that still lack work.
    pub awaited: Vec<Awaited>,
    /// Likewise: how many operations earlier segments hold of each call that had not returned by then.
    pub early: Vec<(CorrelationId, u32)>,
    /// What the backends have said of their streams since the last segment. Where a ring may begin, all that still holds.
    pub progress: Vec<StreamProgress>,
    /// Where the ring of a watched process may begin: the totals of all earlier segments.
    pub earlier_totals: Option<Totals>,
}

impl Handover {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    pub correlation: CorrelationId,
    /// The kernel, or else the call.
    pub name: Text,
    pub queue: Option<Queue>,
    pub thread: ThreadId,
    pub launched: Timestamp,
    pub range: Option<Text>,
    /// How many operations are still to come. Zero for a launch that is not timed, and that is not known to have finished.
    pub ops: u32,
    /// Those of the work, as far as its launch knew them.
    pub args: Args,
}
