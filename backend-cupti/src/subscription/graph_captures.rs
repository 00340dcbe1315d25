//! Follows each graph node from its capture to the executable graphs that run it: for its stack with `--stacks`, for
//! its collective, and for its kernel's name once code has been unloaded.
//! Otherwise it only notes what each instantiation copied, since
//! an unload may yet come.
//!
//! A record names a node of the executable graph, which is a copy of the captured one, and perhaps a copy of a copy.
//! CUPTI reports each copying, but not which nodes an update pairs, so those are paired by their places.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use gputrace_core::{CaptureId, CorrelationId, GraphNode, Outline, Recent, Sinks, ThreadId};
use gputrace_cuda_driver::driver::{Driver, NODE_CHILD_GRAPH, NODE_KERNEL};
use gputrace_cuda_driver::parameters::word;
use gputrace_process::guest::lock;

use super::call::Call;
use super::call_table::Interest;
use crate::activity::{Fact, Facts, KernelName};
use crate::sys::Cupti;

const NODES_KEPT: usize = 1 << 18;

/// CUPTI's: the graph's id in the upper half. It is never used again.
type NodeId = u64;

fn graph_of(node: NodeId) -> u32 {
    (node >> 32) as u32
}

struct Executable {
    /// Of the graph that it was made from, whose nodes' ids stand in `sources`.
    outline: Outline,
    sources: Vec<NodeId>,
    nodes: Vec<ExecutableNode>,
    /// Where in `nodes` the copy of each source is.
    copies: HashMap<NodeId, usize>,
}

struct ExecutableNode {
    id: NodeId,
    /// In the outline.
    place: Option<usize>,
    capture: CaptureId,
    /// As it was last posted.
    kernel: Option<KernelName>,
}

impl ExecutableNode {
    /// Returns what to post, if the kernel is another than before.
    fn set_kernel(&mut self, name: &[u8], names: &mut HashSet<KernelName>) -> Option<(GraphNode, KernelName)> {
        if self.kernel.as_deref() == Some(name) {
            return None;
        }
        let name = names.get(name).cloned().unwrap_or_else(|| name.into());
        names.insert(name.clone());
        self.kernel = Some(name.clone());
        Some((GraphNode { graph: graph_of(self.id), node: self.id as u32 }, name))
    }
}

/// A node that the running call has made as a copy.
#[derive(Clone, Copy)]
struct NodeCopy {
    id: NodeId,
    /// The node that the call began from.
    source: NodeId,
    capture: CaptureId,
}

/// By their handles.
type Copies = HashMap<usize, NodeCopy>;

struct State {
    captures: Recent<NodeId, CaptureId>,
    /// The threads in a call that copies nodes.
    copying: HashMap<ThreadId, Copies>,
    executables: HashMap<usize, Executable>,
    names: HashSet<KernelName>,
}

/// Graphs and nodes are given by their handles, which must be live.
pub struct CaptureTracker {
    takes_stacks: bool,
    /// With stacks, or once a collective or an operation of XLA's has been captured.
    has_captures: AtomicBool,
    takes_names: AtomicBool,
    facts: Arc<Facts>,
    cupti: &'static Cupti,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    /// The lock is never held across a call to CUPTI or the driver, and no launch takes it unless it is captured.
    state: Mutex<State>,
}

impl CaptureTracker {
    pub fn new(
        takes_stacks: bool,
        cupti: &'static Cupti,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
        facts: Arc<Facts>,
    ) -> Self {
        let state = Mutex::new(State {
            captures: Recent::new(NODES_KEPT),
            copying: HashMap::default(),
            executables: HashMap::default(),
            names: HashSet::default(),
        });
        Self {
            takes_stacks,
            has_captures: AtomicBool::new(takes_stacks),
            takes_names: AtomicBool::new(false),
            facts,
            cupti,
            driver,
            sinks,
            state,
        }
    }

    /// From now on, the kernels of each graph that is instantiated or updated are posted by name.
    pub fn take_names(&self) {
        self.takes_names.store(true, Relaxed);
    }

    pub fn node_created(&self, node: usize) {
        let thread = ThreadId::current();
        if (self.takes_stacks || gputrace_frameworks::describes_nodes())
            && let Some(id) = self.id_of(node)
            && !lock(&self.state).copying.contains_key(&thread)
            && lock(&self.state).captures.get(&id).is_none()
        {
            self.has_captures.store(true, Relaxed);
            let capture = self.sinks.capture(thread, self.sinks.clock.now());
            lock(&self.state).captures.set(id, capture);
        }
    }

    pub fn node_cloned(&self, copy: usize, original: usize) {
        if !self.has_captures.load(Relaxed) && !lock(&self.state).copying.contains_key(&ThreadId::current()) {
            return;
        }
        let [Some(id), Some(original_id)] = [copy, original].map(|node| self.id_of(node)) else { return };
        let mut state = lock(&self.state);
        let capture = state.captures.get(&original_id).unwrap_or_default();
        if self.takes_stacks || capture != CaptureId::default() {
            state.captures.set(id, capture);
        }
        if let Some(copies) = state.copying.get_mut(&ThreadId::current()) {
            let source = copies.get(&original).map_or(original_id, |earlier| earlier.source);
            copies.insert(copy, NodeCopy { id, source, capture });
        }
    }

    pub fn node_destroyed(&self, node: usize) {
        if let Some(copies) = lock(&self.state).copying.get_mut(&ThreadId::current()) {
            copies.remove(&node);
        }
    }

    pub fn exec_destroyed(&self, exec: usize) {
        lock(&self.state).executables.remove(&exec);
    }

    pub fn call_entered(&self, interest: Interest) {
        if self.follows(interest) {
            lock(&self.state).copying.insert(ThreadId::current(), HashMap::default());
        }
    }

    pub fn call_returned(&self, call: Call<'_>, interest: Interest, correlation: CorrelationId) {
        if !self.follows(interest) {
            return;
        }
        let copies = lock(&self.state).copying.remove(&ThreadId::current());
        if let Some(copies) = copies
            && call.succeeded()
        {
            self.follow(call, interest, correlation, copies);
        }
    }

    fn follows(&self, interest: Interest) -> bool {
        let is_active = self.has_captures.load(Relaxed) || self.takes_names.load(Relaxed);
        interest == Interest::InstantiatesGraph
            || is_active && (interest == Interest::CopiesGraph || interest.updates_nodes())
    }

    /// Follows what a successful call has made or changed.
    fn follow(&self, call: Call<'_>, interest: Interest, since: CorrelationId, copies: Copies) -> Option<()> {
        // SAFETY: the parameters are where a test finds them in the headers.
        let param = |index| unsafe { call.parameter(index) }.map(|value| value as usize);
        // SAFETY: so are the words that they point to.
        let word_in = |words: usize, index| unsafe { word(words as *const u64, index) }.map(|value| value as usize);
        let (node, graph) = match interest {
            Interest::InstantiatesGraph => {
                let exec = word_in(param(0)?, 0)?;
                let mut executable = self.instantiate(param(1)?, copies);
                let handles = std::mem::take(&mut executable.outline.handles);
                if handles.is_empty() || self.name_nodes(&mut executable, 0, &handles, since).is_none() {
                    self.doubt_names(exec);
                }
                self.keep(exec, executable);
                return Some(());
            }
            Interest::UpdatesGraph => (None, param(1)?),
            Interest::UpdatesChildGraph => (param(1), param(2)?),
            Interest::UpdatesKernelNode => return self.rename(param(0)?, param(1)?, param(2)?, since),
            // The node's parameters begin with its type, and those of its type follow after two words.
            Interest::UpdatesNode => match word_in(param(2)?, 0)? as u32 {
                NODE_CHILD_GRAPH => (param(1), word_in(param(2)?, 2)?),
                NODE_KERNEL => return self.rename(param(0)?, param(1)?, param(2)? + 2 * size_of::<u64>(), since),
                _ => return None,
            },
            _ => return None,
        };
        let exec = param(0)?;
        let executable = lock(&self.state).executables.remove(&exec);
        let Some(mut executable) = executable else {
            self.doubt_names(exec);
            return None;
        };
        let paired = self.update(&mut executable, node, graph);
        if paired.is_none() {
            for node in &mut executable.nodes {
                node.capture = CaptureId::default();
            }
        }
        if paired.and_then(|(first, handles)| self.name_nodes(&mut executable, first, &handles, since)).is_none() {
            self.doubt_names(exec);
        }
        self.keep(exec, executable);
        Some(())
    }

    fn keep(&self, exec: usize, executable: Executable) {
        if self.has_captures.load(Relaxed) {
            self.describe(&executable);
        }
        lock(&self.state).executables.insert(exec, executable);
    }

    /// `handles` are the nodes that have just been put in the places from `first` on. `None` if a name is not known.
    fn name_nodes(
        &self,
        executable: &mut Executable,
        first: usize,
        handles: &[usize],
        since: CorrelationId,
    ) -> Option<()> {
        if !self.takes_names.load(Relaxed) {
            return Some(());
        }
        let driver = self.driver?;
        let mut nodes = Vec::new();
        for node in &mut executable.nodes {
            if let Some(&handle) = node.place.and_then(|place| handles.get(place.checked_sub(first)?))
                && driver.type_of_node(handle)? == NODE_KERNEL
            {
                let name = driver.kernel_of_node(handle)?;
                nodes.extend(node.set_kernel(name, &mut lock(&self.state).names));
            }
        }
        self.post_names(nodes, since);
        Some(())
    }

    /// `params` is the address of the kernel node's parameters that the driver has just accepted for `node`.
    fn rename(&self, exec: usize, node: usize, params: usize, since: CorrelationId) -> Option<()> {
        let driver = self.driver.filter(|_| self.takes_names.load(Relaxed))?;
        // SAFETY: see above.
        let name = unsafe { driver.kernel_in(params as *const u64) };
        let source = self.id_of(node);
        let change = name.zip(source).and_then(|(name, source)| {
            let State { executables, names, .. } = &mut *lock(&self.state);
            let executable = executables.get_mut(&exec)?;
            Some(executable.nodes[*executable.copies.get(&source)?].set_kernel(name, names))
        });
        match change {
            Some(change) => self.post_names(Vec::from_iter(change), since),
            // Most updates change only the arguments.
            None if name.is_some() && name == driver.kernel_of_node(node) => {}
            None => self.doubt_names(exec),
        }
        Some(())
    }

    fn post_names(&self, nodes: Vec<(GraphNode, KernelName)>, since: CorrelationId) {
        if !nodes.is_empty() {
            self.facts.post(Fact::NodeNames { since, nodes });
        }
    }

    fn doubt_names(&self, exec: usize) {
        if self.takes_names.load(Relaxed)
            && let Some(graph) = self.cupti.id_of_exec(exec)
        {
            self.facts.post(Fact::NamesInDoubt { graph });
        }
    }

    fn describe(&self, executable: &Executable) {
        // A conditional node's body is a graph of its own.
        let mut graphs = BTreeMap::<u32, Vec<_>>::new();
        for node in &executable.nodes {
            let nodes = graphs.entry(graph_of(node.id)).or_default();
            if node.capture != CaptureId::default() {
                nodes.push((node.id as u32, node.capture));
            }
        }
        let now = self.sinks.clock.now();
        for (graph, nodes) in graphs {
            self.sinks.describe_graph(ThreadId::current(), now, graph, &nodes);
        }
    }

    fn instantiate(&self, graph: usize, copies: Copies) -> Executable {
        let (outline, sources) = self.read(graph).unwrap_or_default();
        let places: HashMap<_, _> = sources.iter().copied().zip(0..).collect();
        // The driver moves the nodes of child graphs into the executable one, and says nothing of their new ids.
        let has_moved = |place: usize| {
            sources.last().is_some_and(|&outermost| graph_of(outermost) != graph_of(sources[place]))
                && outline.shape[place].holds == 0
        };
        let mut nodes = Vec::with_capacity(copies.len());
        let mut by_source = HashMap::default();
        for (handle, copy) in copies {
            let place = places.get(&copy.source).copied();
            if place.is_some() {
                by_source.insert(copy.source, nodes.len());
            }
            let new_id = if place.is_some_and(has_moved) { self.id_of(handle) } else { None };
            nodes.push(ExecutableNode { id: new_id.unwrap_or(copy.id), place, capture: copy.capture, kernel: None });
        }
        Executable { outline, sources, nodes, copies: by_source }
    }

    /// `graph` takes the place of the child graph of `node`, or of the whole. Returns the first of the places that
    /// its nodes take, and their handles, or `None` if they cannot be paired.
    fn update(&self, executable: &mut Executable, node: Option<usize>, graph: usize) -> Option<(usize, Vec<usize>)> {
        let (outline, sources) = self.read(graph)?;
        let places = match node {
            None if outline.shape == executable.outline.shape => 0..sources.len(),
            None => return None,
            Some(node) => {
                let id = self.id_of(node)?;
                let place = executable.sources.iter().position(|&source| source == id)?;
                executable.outline.places_for(place, &outline)?
            }
        };
        let captures = &mut lock(&self.state).captures;
        for node in &mut executable.nodes {
            match node.place {
                Some(place) if !places.contains(&place) => {}
                Some(place) => node.capture = captures.get(&sources[place - places.start]).unwrap_or_default(),
                None => node.capture = CaptureId::default(),
            }
        }
        Some((places.start, outline.handles))
    }

    fn read(&self, graph: usize) -> Option<(Outline, Vec<NodeId>)> {
        let outline = Outline::read(self.driver?, graph)?;
        let ids = outline.handles.iter().map(|&node| self.id_of(node)).collect::<Option<_>>()?;
        Some((outline, ids))
    }

    fn id_of(&self, node: usize) -> Option<NodeId> {
        self.cupti.id_of_node(node)
    }
}
