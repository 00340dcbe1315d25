//! Finds, for each operation replayed from a graph, what was open when its node was captured, and its collective.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{
    Args, Capture, CaptureId, Collective, Detail, GraphNode, NodeCaptures, OpKind, Recent, Slice, Stack, StackId, Text,
    Timestamp,
};

use super::origins::Origins;

const CAPTURES_KEPT: usize = 1 << 19;
const DISTINCT_CAPTURES_KEPT: usize = 1 << 15;
/// Of all versions of all graphs.
const MAX_NODES: usize = 1 << 21;
/// What a version itself is charged.
const VERSION_NODES: usize = 16;

/// An executable graph between two updates. Its work is reported late, so the one before is still needed.
struct Version {
    since: Timestamp,
    used: Timestamp,
    /// By node.
    nodes: Vec<(u32, CaptureId)>,
    /// What stands for its collectives in a replay that is timed whole, as it last ran.
    whole: OnceCell<Option<Collective>>,
}

pub struct Captures {
    by_id: Recent<CaptureId, Arc<Capture>>,
    distinct: Recent<(Vec<Text>, StackId), Arc<Capture>>,
    /// Each as its node last ran.
    collectives: Recent<CaptureId, Rc<RefCell<Collective>>>,
    args: Recent<CaptureId, Args>,
    distinct_args: Recent<Args, Args>,
    /// False once a replay may have gone unseen.
    counts_replays: bool,
    /// Oldest first.
    graphs: HashMap<u32, Vec<Version>>,
    nodes: usize,
}

impl Default for Captures {
    fn default() -> Self {
        Self {
            by_id: Recent::new(CAPTURES_KEPT),
            distinct: Recent::new(DISTINCT_CAPTURES_KEPT),
            collectives: Recent::new(CAPTURES_KEPT),
            args: Recent::new(CAPTURES_KEPT),
            distinct_args: Recent::new(DISTINCT_CAPTURES_KEPT),
            counts_replays: true,
            graphs: HashMap::default(),
            nodes: 0,
        }
    }
}

impl Captures {
    pub fn is_empty(&self) -> bool {
        self.graphs.is_empty()
    }

    pub fn add(&mut self, id: CaptureId, ranges: Vec<Text>, stack_id: StackId, stack: Option<Arc<Stack>>) {
        let key = (ranges, stack_id);
        let capture = self.distinct.get(&key).unwrap_or_else(|| {
            let capture = Arc::new(Capture { ranges: key.0.clone(), stack });
            self.distinct.set(key, capture.clone());
            capture
        });
        self.by_id.set(id, capture);
    }

    pub fn add_args(&mut self, id: CaptureId, args: Args) {
        if let Some(collective) = Collective::read(&args) {
            self.collectives.set(id, Rc::new(RefCell::new(collective)));
        }
        // A graph that is captured again and again has the same ones.
        let args = self.distinct_args.get(&args).unwrap_or(args);
        self.distinct_args.set(args.clone(), args.clone());
        self.args.set(id, args);
    }

    /// Another rank's count would differ.
    pub fn stop_counting_replays(&mut self) {
        self.counts_replays = false;
    }

    /// A large graph comes in several parts with one time.
    pub fn describe(&mut self, graph: u32, at: Timestamp, nodes: NodeCaptures<'_>) {
        if self.nodes > MAX_NODES {
            self.forget_half();
        }
        let versions = self.graphs.entry(graph).or_default();
        let index = versions.partition_point(|version| version.since < at);
        if versions.get(index).is_none_or(|version| version.since != at) {
            versions.insert(index, Version { since: at, used: at, nodes: Vec::new(), whole: OnceCell::new() });
            self.nodes += VERSION_NODES;
        }
        self.nodes += nodes.iter().count();
        versions[index].nodes.extend(nodes.iter());
        versions[index].nodes.sort_by_key(|(node, _)| *node);
    }

    /// For the call of a replay that is timed whole, which passes them on to its work.
    pub fn add_replay_args(&mut self, graph: u32, launched: Timestamp, args: &mut Args) {
        let Some(version) = Self::version(&mut self.graphs, graph, launched) else { return };
        version.whole.get_or_init(|| {
            let all = version.nodes.iter().filter_map(|(_, id)| Some(self.collectives.get(id)?.borrow().clone()));
            Collective::of_whole_graph(&Vec::from_iter(all))
        });
        if let Some(Some(whole)) = version.whole.get_mut() {
            whole.replay = self.counts_replays.then(|| whole.replay.map_or(0, |count| count + 1));
            whole.write(args);
        }
    }

    pub fn attach(&mut self, launched: Option<Timestamp>, slice: &mut Slice, origins: &mut Origins) {
        let Detail::Op(op) = &mut slice.detail else { return };
        let node = op.graph.filter(|_| op.kind != OpKind::Graph);
        let Some(id) = node.and_then(|node| self.find(node, launched.unwrap_or(slice.start))) else { return };
        op.capture = self.by_id.get(&id);
        let stack = op.capture.as_ref().and_then(|capture| capture.stack.clone());
        if let OpKind::Kernel(_) = op.kind
            && let Some(collective) = self.collectives.get(&id)
        {
            let mut collective = collective.borrow_mut();
            collective.replay = self.counts_replays.then(|| collective.replay.map_or(0, |count| count + 1));
            collective.write(&mut slice.args);
        }
        origins.describe(slice, stack.as_ref(), self.args.get(&id).as_ref());
    }

    fn find(&mut self, GraphNode { graph, node }: GraphNode, launched: Timestamp) -> Option<CaptureId> {
        let Version { nodes, .. } = Self::version(&mut self.graphs, graph, launched)?;
        Some(nodes[nodes.binary_search_by_key(&node, |(node, _)| *node).ok()?].1)
    }

    fn version(graphs: &mut HashMap<u32, Vec<Version>>, graph: u32, launched: Timestamp) -> Option<&mut Version> {
        let versions = graphs.get_mut(&graph)?;
        let index = versions.partition_point(|version| version.since <= launched).checked_sub(1)?;
        let version = &mut versions[index];
        version.used = launched.max(version.used);
        Some(version)
    }

    /// A version is last used before the next begins, so none outlives a later one and takes its launches.
    #[cold]
    fn forget_half(&mut self) {
        let mut times: Vec<_> = self.graphs.values().flatten().map(|version| version.used).collect();
        let middle = (times.len() - 1) / 2;
        let limit = *times.select_nth_unstable(middle).1;
        for versions in self.graphs.values_mut() {
            versions.retain(|version| version.used > limit);
        }
        self.graphs.retain(|_, versions| !versions.is_empty());
        self.nodes = self.graphs.values().flatten().map(|version| version.nodes.len() + VERSION_NODES).sum();
    }
}
