//! How a backend says where a graph's nodes came from.
//!
//! As a node is made, the backend gets an id for what the thread then has open. It follows the node through copies
//! and updates, and in the end says which id each node of an executable graph has.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;

use crate::{Config, Event, GraphMode, HostEvent, Sinks, ThreadId, Timestamp};

const NODE_BYTES: usize = 8;
/// So that an event fits in a chunk of the spool.
const NODES_IN_AN_EVENT: usize = 512;
const MAX_NESTING: u32 = 32;

/// Stands for the ranges and the stack under which a node was made. The default is that of no known place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CaptureId(pub u32);

/// Some of an executable graph's nodes, each with its capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeCaptures<'a>(pub(crate) &'a [u8]);

impl NodeCaptures<'_> {
    pub fn iter(self) -> impl Iterator<Item = (u32, CaptureId)> {
        let words = self.0.as_chunks::<NODE_BYTES>().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        words.map(|word| ((word >> 32) as u32, CaptureId(word as u32)))
    }
}

impl Config {
    /// Whether the backend is to say where graphs' nodes came from.
    pub fn follows_graphs(&self) -> bool {
        (self.stacks.is_some() || self.shapes) && self.graphs == GraphMode::Nodes
    }
}

impl Sinks {
    /// Call on the thread that is adding a node to a graph.
    pub fn capture(&self, thread: ThreadId, at: Timestamp) -> CaptureId {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let id = CaptureId(NEXT.fetch_add(1, Relaxed));
        self.hook.captured(thread, at, id);
        id
    }

    /// Holds for the graph's launches from `at` on, in place of all that was said of it before.
    pub fn describe_graph(&self, thread: ThreadId, at: Timestamp, graph: u32, nodes: &[(u32, CaptureId)]) {
        for nodes in nodes.chunks(NODES_IN_AN_EVENT).chain(nodes.is_empty().then_some(nodes)) {
            let word = |&(node, id): &(u32, CaptureId)| (u64::from(node) << 32 | u64::from(id.0)).to_ne_bytes();
            let bytes: Vec<_> = nodes.iter().flat_map(word).collect();
            let what = HostEvent::Graph { graph, nodes: NodeCaptures(&bytes) };
            self.collector.record(&Event::Host { thread, at, what });
        }
    }
}

/// A vendor's calls that read a graph. Handles are addresses.
pub trait GraphReader {
    fn nodes(&self, graph: usize) -> Option<Vec<usize>>;

    fn dependencies(&self, node: usize) -> Option<Vec<usize>>;

    /// `Some(None)` for a node of another kind.
    fn child(&self, node: usize) -> Option<Option<usize>>;
}

/// A graph's nodes and those of its children, each after all that it depends on. The order follows the edges back
/// from the last nodes, as CUDA does when it pairs two graphs in an update, so two such graphs have one order.
#[derive(Debug, Default)]
pub struct Outline {
    pub handles: Vec<usize>,
    pub shape: Vec<NodeShape>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeShape {
    /// By their places in the outline.
    pub needs: Vec<usize>,
    /// How many of the nodes just before it are those of its child graph.
    pub holds: usize,
}

impl Outline {
    pub fn read(reader: &impl GraphReader, graph: usize) -> Option<Self> {
        let mut outline = Self::default();
        outline.add(reader, graph, &[], 0).map(|_| outline)
    }

    /// The graph's first nodes need those in `after`. Returns the places of its last.
    fn add(&mut self, reader: &impl GraphReader, graph: usize, after: &[usize], nesting: u32) -> Option<Vec<usize>> {
        let nodes = reader.nodes(graph).filter(|_| nesting <= MAX_NESTING)?;
        let edges = nodes.iter().map(|&node| Some((node, reader.dependencies(node)?)));
        let edges: HashMap<_, _> = edges.collect::<Option<_>>()?;
        let needed: foldhash::HashSet<_> = edges.values().flatten().collect();
        let last: Vec<_> = nodes.iter().copied().filter(|node| !needed.contains(node)).collect();
        // Not by recursion: a chain has thousands of nodes, and this is the program's stack.
        let mut places = HashMap::default();
        let mut path = Vec::from_iter(last.iter().rev().map(|&node| (node, 0)));
        while let Some((node, visited)) = path.pop() {
            let dependencies = edges.get(&node).filter(|_| path.len() < 2 * nodes.len())?;
            if let Some(&next) = dependencies.get(visited) {
                path.push((node, visited + 1));
                if !places.contains_key(&next) {
                    path.push((next, 0));
                }
                continue;
            }
            let mut needs =
                if visited == 0 { after.to_vec() } else { dependencies.iter().map(|d| places[d]).collect() };
            let first = self.handles.len();
            if let Some(child) = reader.child(node)? {
                let inner = self.add(reader, child, &needs, nesting + 1)?;
                needs.extend(inner);
            }
            places.insert(node, self.handles.len());
            self.shape.push(NodeShape { needs, holds: self.handles.len() - first });
            self.handles.push(node);
        }
        (places.len() == nodes.len()).then(|| last.iter().map(|node| places[node]).collect())
    }

    /// The places of the nodes inside the one at `place`, if `child` could take the place of its graph.
    pub fn places_for(&self, place: usize, child: &Self) -> Option<std::ops::Range<usize>> {
        let first = place - self.shape[place].holds;
        let fits = |(old, new): (&NodeShape, &NodeShape)| {
            let inner = old.needs.iter().filter_map(|need| need.checked_sub(first));
            old.holds == new.holds && inner.eq(new.needs.iter().copied())
        };
        (place - first == child.shape.len() && self.shape[first..].iter().zip(&child.shape).all(fits))
            .then_some(first..place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node is a letter and its dependencies. Capitals are the child graph of `x`.
    struct Letters(&'static str);

    impl GraphReader for Letters {
        fn nodes(&self, graph: usize) -> Option<Vec<usize>> {
            let letters = self.0.split(' ').map(|node| node.as_bytes()[0]);
            Some(letters.filter(|letter| letter.is_ascii_uppercase() == (graph == 1)).map(usize::from).collect())
        }

        fn dependencies(&self, node: usize) -> Option<Vec<usize>> {
            Some(
                self.0
                    .split(' ')
                    .find_map(|text| text.strip_prefix(node as u8 as char))?
                    .bytes()
                    .map(usize::from)
                    .collect(),
            )
        }

        fn child(&self, node: usize) -> Option<Option<usize>> {
            Some((node == b'x'.into()).then_some(1))
        }
    }

    fn outline(text: &'static str) -> Option<(String, Outline)> {
        Outline::read(&Letters(text), 0)
            .map(|found| (found.handles.iter().map(|&node| node as u8 as char).collect(), found))
    }

    #[test]
    fn the_order_follows_the_edges_and_not_the_making() {
        let [first, second] = ["a ba ca dbc", "a ca ba dbc"].map(|text| outline(text).unwrap());
        assert_eq!([&first.0, &second.0], ["abcd"; 2]);
        assert_eq!(first.1.shape, second.1.shape);
        assert!(outline("a bac cb dc").is_none() && outline("ab ba").is_none() && outline("az").is_none());
    }

    #[test]
    fn a_child_graph_stands_between_its_neighbours() {
        let (order, parent) = outline("a xa bx A BA").unwrap();
        assert_eq!(order, "aABxb");
        let needs: Vec<_> = parent.shape.iter().map(|node| &node.needs[..]).collect();
        assert_eq!(needs, [&[][..], &[0], &[1], &[0, 2], &[3]]);
        let places = ["p qp", "p q", "p"].map(|child| parent.places_for(3, &outline(child).unwrap().1));
        assert_eq!(places, [Some(1..3), None, None]);
    }
}
