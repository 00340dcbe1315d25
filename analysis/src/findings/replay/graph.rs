//! Moments and their dependencies. A replay works in shifts, the time by which a moment comes earlier than it did, so
//! it needs no clock that the ranks share.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EdgeId(pub u32);

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Edge {
    from: NodeId,
    /// How much later `from` could have been without delaying the node.
    slack_ns: u64,
}

/// A node comes after all that it depends on. One of its edges has no slack; with no edges, it cannot move.
#[derive(Default)]
pub struct Graph {
    /// For each node, where its edges end.
    edge_ends: Vec<u32>,
    edges: Vec<Edge>,
}

/// What a rule takes off one graph's edges.
pub struct Cuts(Vec<u64>);

impl Cuts {
    pub fn shorten(&mut self, edge: EdgeId, ns: u64) {
        let cut = &mut self.0[edge.0 as usize];
        *cut = cut.saturating_add(ns);
    }

    pub fn remove(&mut self, edge: EdgeId) {
        self.shorten(edge, u64::MAX);
    }
}

impl Graph {
    /// Gives the next node an edge.
    pub fn edge(&mut self, from: NodeId, slack_ns: u64) -> EdgeId {
        self.edges.push(Edge { from, slack_ns });
        EdgeId(self.edges.len() as u32 - 1)
    }

    pub fn next_edge(&self) -> EdgeId {
        EdgeId(self.edges.len() as u32)
    }

    /// Ends the node that has been given edges.
    pub fn node(&mut self) -> NodeId {
        self.edge_ends.push(self.edges.len() as u32);
        NodeId(self.edge_ends.len() as u32 - 1)
    }

    pub fn end(&self) -> NodeId {
        NodeId(self.edge_ends.len() as u32)
    }

    pub fn no_cuts(&self) -> Cuts {
        Cuts(vec![0; self.edges.len()])
    }

    /// Appends the shifts of the nodes before `until` that `shifts` lacks.
    pub fn replay(&self, cuts: &Cuts, until: NodeId, shifts: &mut Vec<u64>) {
        for node in shifts.len()..until.0 as usize {
            let first = if node == 0 { 0 } else { self.edge_ends[node - 1] as usize };
            let allowed = (first..self.edge_ends[node] as usize).map(|index| {
                let Edge { from, slack_ns } = self.edges[index];
                shifts[from.0 as usize].saturating_add(slack_ns).saturating_add(cuts.0[index])
            });
            let shift = allowed.min().unwrap_or(0);
            shifts.push(shift);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_gains_only_until_another_path_is_the_longest() {
        let mut graph = Graph::default();
        let start = graph.node();
        let long = graph.edge(start, 0);
        let after_long = graph.node();
        let short = graph.edge(start, 0);
        let after_short = graph.node();
        graph.edge(after_long, 0);
        graph.edge(after_short, 30);
        graph.node();
        for (edge, cut_ns, gain_ns) in [(long, 20, 20), (long, 100, 30), (short, 100, 0)] {
            let mut cuts = graph.no_cuts();
            cuts.shorten(edge, cut_ns);
            let mut shifts = Vec::new();
            graph.replay(&cuts, graph.end(), &mut shifts);
            assert_eq!(shifts[3], gain_ns);
        }
    }
}
