//! What the tables by operator, module and stack add up.

use serde::Serialize;

use crate::{CounterValue, stats};

/// What some GPU operations took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct GpuCost {
    pub gpu_ns: u64,
    pub gpu_ops: u64,
    /// The one that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<CounterValue>,
}

impl GpuCost {
    pub fn add(&mut self, more: Self) {
        stats::add(&mut self.gpu_ns, more.gpu_ns);
        self.gpu_ops += more.gpu_ops;
        if let Some(more) = more.counter {
            self.counter = Some(self.counter.map_or(more, |own| own.plus(more)));
        }
    }

    /// What costs are ranked by: the counter if it adds up, and otherwise time.
    pub fn size(&self) -> u64 {
        match self.counter {
            Some(counter) if counter.is_a_count() => counter.value() as u64,
            _ => self.gpu_ns,
        }
    }
}
