//! What a communication kernel says about itself, and the arguments in which it does. Backends and importers write
//! them with [`Collective::args`], and the analysis and the exporters read them with [`Collective::read`].

use super::communication::{plain, qualified_name};
use crate::named::named_enum;
use crate::{Args, Group, Replayed, Text, Value};

const OP: &str = "collective";
const BYTES: &str = "collective_bytes";
const SHARE_BYTES: &str = "collective_share_bytes";
const NUMBER: &str = "collective_number";
const REPLAY: &str = "collective_replay";
const ROOT: &str = "collective_root";
const COMMUNICATOR: &str = "communicator";
const GROUP: &str = "group_ranks";
const GROUP_SIZE: &str = "group_size";
const GROUP_RANK: &str = "group_rank";
const GROUP_KEY: &str = "group_key";
const REPLAYED: &str = "graph_collectives";
/// The peers, and each message's number.
const SENDS: [&str; 2] = ["sends_to", "send_numbers"];
const RECEIVES: [&str; 2] = ["receives_from", "receive_numbers"];

named_enum! {
    #[derive(Default)]
    CollectiveOp {
        AllReduce = "all_reduce",
        AllGather = "all_gather",
        ReduceScatter = "reduce_scatter",
        AllToAll = "all_to_all",
        Broadcast = "broadcast",
        Reduce = "reduce",
        Gather = "gather",
        Scatter = "scatter",
        Barrier = "barrier",
        Send = "send",
        Recv = "recv",
        /// Sends and receives in one kernel, or either of them where that is not known.
        SendRecv = "send_recv",
        #[default]
        Unknown = "unknown",
    }
}

impl CollectiveOp {
    /// From a name such as `ncclAllReduce`, PyTorch's `_allgather_base`, or a kernel's.
    pub fn named_in(name: &str) -> Self {
        use CollectiveOp::*;
        const WORDS: [(&str, CollectiveOp); 14] = [
            ("reducescatter", ReduceScatter),
            ("allreduce", AllReduce),
            ("crossdevicereduce", AllReduce),
            ("allgather", AllGather),
            ("alltoall", AllToAll),
            ("broadcast", Broadcast),
            ("bcast", Broadcast),
            ("barrier", Barrier),
            ("sendrecv", SendRecv),
            ("send", Send),
            ("recv", Recv),
            ("gather", Gather),
            ("scatter", Scatter),
            ("reduce", Reduce),
        ];
        let name = plain(&qualified_name(name));
        WORDS.iter().find(|(word, _)| name.contains(word)).map_or(Unknown, |&(_, op)| op)
    }

    /// Whether it involves only some of the group's ranks.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::SendRecv)
    }

    /// Whether NCCL's message size is one rank's share of the whole.
    pub fn is_sized_by_share(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter)
    }

    /// What nccl-tests multiplies bytes a second by, so that the figure compares with a link's speed.
    pub fn bus_factor(self, ranks: u32) -> Option<f64> {
        let others_share = (f64::from(ranks) - 1.0) / f64::from(ranks);
        match self {
            Self::AllReduce => Some(2.0 * others_share),
            Self::Barrier | Self::Unknown => None,
            _ if self.is_sized_by_share() => Some(others_share),
            _ => Some(1.0),
        }
    }
}

/// One send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// Its rank within the group.
    pub peer: u32,
    /// How many messages went between the two before it, in this direction and on this communicator.
    pub number: Option<u64>,
}

/// Whatever is not known is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Collective {
    pub op: CollectiveOp,
    /// Its size as nccl-tests counts it: the larger of a rank's two buffers.
    pub bytes: Option<u64>,
    /// In place of `bytes` while the group's size is not known: one rank's share.
    pub share_bytes: Option<u64>,
    /// The same on all of the group's ranks.
    pub communicator: Option<Text>,
    /// The job's ranks that take part, by their rank within the group.
    pub group: Option<Group>,
    pub group_size: Option<u32>,
    /// This process's own rank within the group.
    pub group_rank: Option<u32>,
    /// In place of `group_rank`, for a communicator that was split off: its ranks are in the order of their keys.
    pub group_key: Option<i64>,
    /// Its rank within the group.
    pub root: Option<u32>,
    /// Its place among the communicator's collectives, the same on all ranks. Give none rather than one that is counted
    /// from where a capture began.
    pub number: Option<u64>,
    /// For a graph's node, which keeps its number: how often the graph had been launched before.
    pub replay: Option<u64>,
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
    /// Only for a replay that is timed whole, which stands for all that it holds. It has no operation and no size, and
    /// the communicator and the number of its first collective.
    pub replayed: Vec<Replayed>,
}

impl Collective {
    /// Takes the message size as NCCL's calls give it. Set `op` and `group_size` first.
    pub fn set_message_bytes(&mut self, bytes: u64) {
        match self.group_size {
            _ if !self.op.is_sized_by_share() => self.bytes = Some(bytes),
            Some(size) => self.bytes = Some(bytes.saturating_mul(size.into())),
            None => self.share_bytes = Some(bytes),
        }
    }

    /// The one kernel that NCCL launches for a communicator's calls between `ncclGroupStart` and `ncclGroupEnd`. It has
    /// the operation and the number of the first collective among them.
    pub fn fuse(calls: &[Self]) -> Option<Self> {
        let first = calls.iter().find(|call| !call.op.is_point_to_point()).or(calls.first())?;
        let total = |bytes: fn(&Self) -> Option<u64>, op| {
            calls.iter().filter(|call| call.op == op).filter_map(bytes).reduce(u64::saturating_add)
        };
        let mut fused = Self {
            bytes: total(|call| call.bytes, first.op),
            share_bytes: total(|call| call.share_bytes, first.op),
            sends: calls.iter().flat_map(|call| &call.sends).copied().collect(),
            receives: calls.iter().flat_map(|call| &call.receives).copied().collect(),
            ..first.clone()
        };
        if first.op.is_point_to_point() && calls.iter().any(|call| call.op != first.op) {
            fused.op = CollectiveOp::SendRecv;
            fused.bytes =
                total(|call| call.bytes, CollectiveOp::Send).max(total(|call| call.bytes, CollectiveOp::Recv));
            fused.recognise_all_to_all();
        }
        Some(fused)
    }

    /// Before NCCL 2.28, an all-to-all is a send to every rank and a receive from every rank, the caller included.
    fn recognise_all_to_all(&mut self) {
        let in_order = |messages: &[Message]| messages.iter().zip(0..).all(|(message, rank)| message.peer == rank);
        let size = self.sends.len() as u32;
        // Where the size is not known, two peers could be a pipeline's neighbours.
        let is_everyone = self.group_size.map_or(size > 2, |known| known == size);
        if is_everyone && self.receives.len() == self.sends.len() && in_order(&self.sends) && in_order(&self.receives) {
            self.op = CollectiveOp::AllToAll;
            // A rank sends to itself in nothing else, so all have the same count of that.
            let own = self.group_rank.and_then(|rank| self.sends.get(rank as usize)?.number);
            self.number = own.or_else(|| self.sends.iter().filter_map(|message| message.number).min());
            self.sends.clear();
            self.receives.clear();
        }
    }

    pub fn args(&self) -> Vec<(&'static str, Value)> {
        let narrow = |number: Option<u32>| number.map(|number| Value::Unsigned(number.into()));
        let optional = [
            (BYTES, self.bytes.map(Value::Unsigned)),
            (SHARE_BYTES, self.share_bytes.map(Value::Unsigned)),
            (COMMUNICATOR, self.communicator.clone().map(Value::Text)),
            (GROUP, self.group.clone().map(|Group(text)| Value::Text(text))),
            (GROUP_SIZE, narrow(self.group_size)),
            (GROUP_RANK, narrow(self.group_rank)),
            (GROUP_KEY, self.group_key.map(Value::Signed)),
            (ROOT, narrow(self.root)),
            (NUMBER, self.number.map(Value::Unsigned)),
            (REPLAY, self.replay.map(Value::Unsigned)),
        ];
        let mut args = vec![(OP, Value::Text(self.op.name().into()))];
        args.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        for ([peers, numbers], messages) in [(SENDS, &self.sends), (RECEIVES, &self.receives)] {
            if messages.is_empty() {
                continue;
            }
            args.push((peers, Value::List(messages.iter().map(|one| Value::Unsigned(one.peer.into())).collect())));
            if let Some(known) = messages.iter().map(|one| one.number.map(Value::Unsigned)).collect() {
                args.push((numbers, Value::List(known)));
            }
        }
        if !self.replayed.is_empty() {
            args.push((REPLAYED, Value::List(self.replayed.iter().map(Replayed::to_value).collect())));
        }
        args
    }

    /// Sets its arguments in `args`, in place of those of any other collective.
    pub fn write(&self, args: &mut Args) {
        let others = args.iter().filter(|(name, _)| !Self::is_arg(name)).cloned();
        *args = others.chain(self.args().into_iter().map(|(name, value)| (name.into(), value))).collect();
    }

    pub fn is_arg(name: &str) -> bool {
        [OP, BYTES, SHARE_BYTES, NUMBER, REPLAY, ROOT, COMMUNICATOR, GROUP, GROUP_SIZE, GROUP_RANK, GROUP_KEY, REPLAYED]
            .iter()
            .chain(&SENDS)
            .chain(&RECEIVES)
            .any(|known| *known == name)
    }

    #[inline]
    pub fn is_in(args: &Args) -> bool {
        !args.is_empty() && matches!(args.get(OP), Some(Value::Text(_)))
    }

    pub fn read(args: &Args) -> Option<Self> {
        let text = |name| if let Some(Value::Text(text)) = args.get(name) { Some(text.clone()) } else { None };
        let op = CollectiveOp::from_name(&text(OP)?).unwrap_or_default();
        let wide = |name| args.get(name)?.as_u64();
        let narrow = |name| wide(name)?.try_into().ok();
        let list = |name| if let Some(Value::List(values)) = args.get(name) { &values[..] } else { &[] };
        let messages = |[peers, numbers]: [&'static str; 2]| {
            let message = |(index, peer): (usize, &Value)| {
                let number = list(numbers).get(index).and_then(Value::as_u64);
                Some(Message { peer: peer.as_u64()?.try_into().ok()?, number })
            };
            list(peers).iter().enumerate().filter_map(message).collect()
        };
        Some(Self {
            op,
            bytes: wide(BYTES),
            share_bytes: wide(SHARE_BYTES),
            communicator: text(COMMUNICATOR),
            group: text(GROUP).map(Group),
            group_size: narrow(GROUP_SIZE),
            group_rank: narrow(GROUP_RANK),
            group_key: args.get(GROUP_KEY).and_then(Value::as_i64),
            root: narrow(ROOT),
            number: wide(NUMBER),
            replay: wide(REPLAY),
            sends: messages(SENDS),
            receives: messages(RECEIVES),
            replayed: list(REPLAYED).iter().filter_map(Replayed::from_value).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::CollectiveOp::*;
    use super::*;

    fn message(op: CollectiveOp, peer: u32) -> Collective {
        let mut call = Collective { op, group_size: Some(3), group_rank: Some(1), ..Collective::default() };
        call.set_message_bytes(10);
        let messages = if op == Send { &mut call.sends } else { &mut call.receives };
        messages.push(Message { peer, number: Some(u64::from(peer) + 5) });
        call
    }

    #[test]
    fn what_is_written_is_read_and_other_arguments_stay() {
        let mut fused = Collective::fuse(&[message(Send, 2), message(Recv, 0)]).unwrap();
        assert_eq!((fused.op, fused.bytes), (SendRecv, Some(10)));
        fused.group = Some(Group::new(&[4, 5, 6]));
        fused.group_key = Some(-1);
        let mut args = Args::from_iter([("stream".into(), Value::Bool(true)), (ROOT.into(), Value::Unsigned(1))]);
        fused.write(&mut args);
        assert_eq!(Collective::read(&args), Some(fused));
        assert!(args.get("stream").is_some());
    }

    #[test]
    fn an_exchange_with_everyone_is_an_all_to_all() {
        let calls = Vec::from_iter((0..3).flat_map(|peer| [message(Send, peer), message(Recv, peer)]));
        let fused = Collective::fuse(&calls).unwrap();
        assert_eq!((fused.op, fused.bytes, fused.number), (AllToAll, Some(30), Some(6)));
    }

    #[test]
    fn operations_are_known_by_each_tools_names() {
        let names = ["_reduce_scatter_base", "ncclAlltoAll", "ncclKernel_SendRecv_RING(x)", "ncclDevKernel_Generic(y)"];
        assert_eq!(names.map(CollectiveOp::named_in), [ReduceScatter, AllToAll, SendRecv, Unknown]);
    }
}
