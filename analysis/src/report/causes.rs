//! Why a GPU did not compute.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::{Text, ThreadState};
use serde::Serialize;

use crate::{sorting, stats};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// The host had waited for the GPU, and so had nothing queued.
    Sync,
    /// A copy or a memset held the host.
    Copy,
    /// Memory was allocated, freed or registered.
    Alloc,
    /// The work was being launched.
    Launch,
    /// Some other long call.
    Call,
    Range,
    Operator,
    /// The host was in no call, and in no range but a step.
    Host,
    DataLoader,
    Gc,
    Gil,
    Io,
    /// The work had been launched, and waited for other work, for the GPU to start it, or behind the named call.
    Queued,
    /// The collectives waited for a rank.
    Rank,
    /// The trace does not say when the work was launched.
    Unknown,
    /// The steps had not yet settled.
    Startup,
    /// The last step was over.
    Shutdown,
}

impl CauseKind {
    /// Whether only samples of the host can show it.
    pub fn is_sampled(self) -> bool {
        matches!(self, Self::DataLoader | Self::Gc | Self::Gil | Self::Io)
    }

    pub fn is_steady(self) -> bool {
        !matches!(self, Self::Startup | Self::Shutdown)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    #[serde(rename = "cause")]
    pub kind: CauseKind,
    /// The call, the range or the rank. Empty if there is none.
    pub name: Text,
    /// The range or operator that made the call.
    pub within: Option<Text>,
    /// Where the call was made, such as `train.py:212`, if it has a stack. Or where the host was most of the time.
    pub line: Option<Text>,
    /// The function of that line, by the samples of the host. For the GIL, both are of the thread that held it.
    pub function: Option<Text>,
    /// What the host did there.
    pub state: Option<ThreadState>,
}

impl Cause {
    pub fn new(kind: CauseKind, name: Text) -> Self {
        Self { kind, name, within: None, line: None, function: None, state: None }
    }

    /// Without what differs between two runs that have the same cause. Any edit moves the lines.
    pub fn comparable(self) -> Self {
        let function = self.function.filter(|_| matches!(self.kind, CauseKind::Host | CauseKind::Io));
        Self { line: None, function, state: None, ..self }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CauseTotal {
    #[serde(flatten)]
    pub cause: Cause,
    /// Summed over the GPUs.
    pub total_ns: u64,
    /// How many idle gaps it has a part in, and the longest of those parts.
    pub gaps: u64,
    pub longest_ns: u64,
    pub longest_at_ns: u64,
}

/// One cause's parts of idle gaps.
#[derive(Clone, Copy, Default)]
pub struct Idle {
    pub total_ns: u64,
    gaps: u64,
    longest_ns: u64,
    longest_at_ns: u64,
}

impl Idle {
    pub fn in_gap(ns: u64, at_ns: u64) -> Self {
        Self { total_ns: ns, gaps: 1, longest_ns: ns, longest_at_ns: at_ns }
    }

    #[inline]
    pub fn add(&mut self, more: Self) {
        stats::add(&mut self.total_ns, more.total_ns);
        self.gaps += more.gaps;
        if (more.longest_ns, self.longest_at_ns) > (self.longest_ns, more.longest_at_ns) {
            self.longest_ns = more.longest_ns;
            self.longest_at_ns = more.longest_at_ns;
        }
    }
}

#[derive(Default)]
pub struct CauseTotals(BTreeMap<Cause, Idle>);

impl CauseTotals {
    /// For time that is no idle gap.
    pub fn add(&mut self, cause: Cause, ns: u64) {
        self.add_idle(cause, Idle { total_ns: ns, ..Idle::default() });
    }

    pub fn add_idle(&mut self, cause: Cause, idle: Idle) {
        self.0.entry(cause).or_default().add(idle);
    }

    pub fn merge(&mut self, other: Self) {
        for (cause, idle) in other.0 {
            self.add_idle(cause, idle);
        }
    }

    /// What lies outside the steady state stands last, however long: it is paid once, and says nothing of the steps.
    /// A slow rank stands first, since its own idle time is among the rest.
    pub fn finish(self) -> Vec<CauseTotal> {
        let mut totals = Vec::new();
        for (cause, Idle { total_ns, gaps, longest_ns, longest_at_ns }) in self.0 {
            totals.push(CauseTotal { cause, total_ns, gaps, longest_ns, longest_at_ns });
        }
        sorting::by_key(&mut totals, |total| {
            (!total.cause.kind.is_steady(), total.cause.kind != CauseKind::Rank, Reverse(total.total_ns))
        });
        totals
    }
}
