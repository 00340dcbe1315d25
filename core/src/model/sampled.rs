//! What a sampled trace says of the work that it does not time, and of the work that stands for it.

use crate::{Args, CorrelationId, Direction, GraphNode, MemoryKind, OpKind, Queue, Timestamp, Value};

const WEIGHT: &str = "sample_weight";
const TIMER_ERROR: &str = "timer_error_ns";

/// One operation that was launched and not timed. Its call has its name, its stream and its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unsampled {
    Kernel { blocks: u32 },
    Memcpy { direction: Direction, pageable: bool },
    Memset,
    Replay { graph: u32 },
}

impl Unsampled {
    /// What its call would have said of an operation that was timed.
    #[inline]
    pub fn like(kind: OpKind, place: Option<GraphNode>) -> Self {
        match kind {
            OpKind::Kernel(shape) => Self::Kernel { blocks: blocks(shape.grid) },
            OpKind::Memcpy(copy) => Self::Memcpy {
                direction: copy.direction,
                pageable: [copy.source, copy.destination].contains(&MemoryKind::Pageable),
            },
            OpKind::Memset { .. } => Self::Memset,
            OpKind::Graph => Self::Replay { graph: place.map_or(0, |place| place.graph) },
        }
    }

    /// What its slice is called. `None` for a kernel, which has a name of its own.
    pub fn name(self) -> Option<String> {
        match self {
            Self::Kernel { .. } => None,
            Self::Memcpy { direction, .. } => Some(["Memcpy ", direction.name()].concat()),
            Self::Memset => Some("Memset".into()),
            Self::Replay { graph } => Some(format!("Graph {graph}")),
        }
    }

    /// The graph of a replay that is called so.
    pub fn graph_named(name: &str) -> Option<u32> {
        name.strip_prefix("Graph ")?.parse().ok()
    }
}

#[inline]
pub fn blocks([x, y, z]: [u32; 3]) -> u32 {
    x.saturating_mul(y).saturating_mul(z)
}

/// Launches of one name are sampled and estimated apart, by their blocks or bytes. There are four classes to each
/// doubling.
#[inline]
pub fn size_class(size: u64) -> u8 {
    match size.checked_ilog2() {
        Some(log @ 2..) => (log * 4 - 4) as u8 + (size >> (log - 2) & 3) as u8,
        _ => size as u8,
    }
}

/// The argument of an operation that had one chance in `weight` to be timed.
pub fn sample_weight(weight: u32) -> (&'static str, Value) {
    (WEIGHT, Value::Unsigned(weight.into()))
}

/// The argument of an operation whose way of timing may be off by so much, in a way that more samples do not mend.
pub fn timer_error(ns: u64) -> (&'static str, Value) {
    (TIMER_ERROR, Value::Unsigned(ns))
}

/// How an operation came to be timed, and how well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    /// How many launches it stands for, itself included.
    pub weight: u32,
    pub timer_error_ns: u32,
}

impl Timed {
    pub const EXACTLY: Self = Self { weight: 1, timer_error_ns: 0 };

    #[inline]
    pub fn read(args: &Args) -> Self {
        if args.is_empty() {
            return Self::EXACTLY;
        }
        let number = |name| args.get(name).and_then(Value::as_u64).map_or(0, |n| n.try_into().unwrap_or(u32::MAX));
        Self { weight: number(WEIGHT).max(1), timer_error_ns: number(TIMER_ERROR) }
    }
}

/// At `at`, the work on `queue` up to and including `launch` had all finished, or had not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamProgress {
    pub queue: Queue,
    /// A bound, which need not be a launch. One less than a launch says that this has started.
    pub launch: CorrelationId,
    pub at: Timestamp,
    pub has_finished: bool,
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn size_classes_rise_by_one_and_four_make_a_doubling() {
        assert!((0..5000).all(|size| size_class(size + 1) - size_class(size) <= 1));
        assert_eq!([1024, 1279, 1280, 2048, u64::MAX].map(size_class), [36, 36, 37, 40, 251]);
    }
}
