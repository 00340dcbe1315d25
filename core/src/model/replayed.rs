//! The collectives inside a replay that is timed whole. They are counted, and have no times of their own.

use crate::{Collective, CollectiveOp, Text, Value};

/// Those of a graph that are alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Replayed {
    pub op: CollectiveOp,
    pub communicator: Option<Text>,
    pub bytes: Option<u64>,
    pub share_bytes: Option<u64>,
    pub count: u64,
}

impl Replayed {
    /// What is not known is empty or zero.
    pub(crate) fn to_value(&self) -> Value {
        let texts = [self.op.name().into(), self.communicator.clone().unwrap_or_default()].map(Value::Text);
        let numbers = [self.bytes.unwrap_or(0), self.share_bytes.unwrap_or(0), self.count].map(Value::Unsigned);
        Value::List(texts.into_iter().chain(numbers).collect())
    }

    pub(crate) fn from_value(value: &Value) -> Option<Self> {
        let Value::List(values) = value else { return None };
        let [Value::Text(op), Value::Text(communicator), bytes, share_bytes, count] = &values[..] else { return None };
        let [bytes, share_bytes] = [bytes, share_bytes].map(|bytes| bytes.as_u64().filter(|&bytes| bytes > 0));
        let communicator = Some(communicator.clone()).filter(|name| !name.is_empty());
        Some(Self { op: CollectiveOp::from_name(op)?, communicator, bytes, share_bytes, count: count.as_u64()? })
    }

    pub fn collective(&self) -> Collective {
        let Self { op, communicator, bytes, share_bytes, .. } = self.clone();
        Collective { op, communicator, bytes, share_bytes, ..Collective::default() }
    }
}

impl Collective {
    /// What stands for a graph with these collectives. `None` if it has none.
    pub fn of_whole_graph(all: &[Self]) -> Option<Self> {
        let mut replayed = Vec::<Replayed>::new();
        for Self { op, communicator, bytes, share_bytes, .. } in all.iter().cloned() {
            let new = Replayed { op, communicator, bytes, share_bytes, count: 1 };
            match replayed.iter_mut().find(|known| Replayed { count: known.count, ..new.clone() } == **known) {
                Some(known) => known.count += 1,
                None => replayed.push(new),
            }
        }
        // Sends and receives alone do not bring a whole group together.
        let Some(first) = all.iter().find(|one| !one.op.is_point_to_point()) else {
            return (!all.is_empty()).then(|| Self { replayed, ..Self::default() });
        };
        Some(Self {
            op: CollectiveOp::Unknown,
            bytes: None,
            share_bytes: None,
            root: None,
            sends: Vec::new(),
            receives: Vec::new(),
            replayed,
            ..first.clone()
        })
    }
}
