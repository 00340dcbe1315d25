//! Numbers the program's executable graphs, and knows what each holds: above all, which collectives.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use gputrace_core::{CaptureId, GraphReader, Sinks, ThreadId, Unsampled};
use gputrace_cuda_driver::driver::{Driver, NODE_KERNEL};
use gputrace_process::guest::lock;

use crate::api::Handle;

/// Above the numbers that CUPTI gives to nodes, for a trace that holds both.
const FIRST_NODE: u32 = 1 << 31;
/// From this length on, the host's time to launch a replay is too small a part of it to matter.
const LONG_REPLAY_NS: u64 = 500_000;

pub struct Executable {
    pub number: u32,
    pub name: String,
    has_collectives: AtomicBool,
    has_conditions: AtomicBool,
    has_only_kernels: AtomicBool,
    has_run: AtomicBool,
    is_long: AtomicBool,
}

impl Executable {
    pub fn has_collectives(&self) -> bool {
        self.has_collectives.load(Relaxed)
    }

    pub fn has_conditions(&self) -> bool {
        self.has_conditions.load(Relaxed)
    }

    pub fn may_end_on_copy_engine(&self) -> bool {
        !self.has_only_kernels.load(Relaxed)
    }

    /// Returns whether this is its first replay, which uploads it.
    pub fn begin_replay(&self) -> bool {
        !self.has_run.load(Relaxed) && !self.has_run.swap(true, Relaxed)
    }

    pub fn is_long(&self) -> bool {
        self.is_long.load(Relaxed)
    }

    pub fn note_duration(&self, ns: u64) {
        self.is_long.store(ns >= LONG_REPLAY_NS, Relaxed);
    }
}

#[derive(Default)]
struct State {
    /// Only the graphs that have any, in the order of their capture.
    collectives: HashMap<Handle, Vec<CaptureId>>,
    executables: HashMap<Handle, Arc<Executable>>,
    last_number: u32,
    conditional_graphs: HashSet<Handle>,
    has_conditions: bool,
}

#[derive(Default)]
pub struct Graphs(Mutex<State>);

impl Graphs {
    pub fn executable(&self, handle: Handle) -> Arc<Executable> {
        let State { executables, last_number, .. } = &mut *lock(&self.0);
        let new = || {
            *last_number = last_number.wrapping_add(1);
            Arc::new(Executable {
                number: *last_number,
                name: Unsampled::Replay { graph: *last_number }.name().unwrap_or_default(),
                has_collectives: AtomicBool::new(false),
                has_conditions: AtomicBool::new(false),
                has_only_kernels: AtomicBool::new(false),
                has_run: AtomicBool::new(false),
                // Until it has been measured: the launch of a large graph may wait for its first nodes to run.
                is_long: AtomicBool::new(true),
            })
        };
        executables.entry(handle).or_insert_with(new).clone()
    }

    pub fn add_collective(&self, graph: Handle, capture: CaptureId) {
        lock(&self.0).collectives.entry(graph).or_default().push(capture);
    }

    /// `graph` has got a copy of all that `source` holds.
    pub fn copy(&self, graph: Handle, source: Handle) {
        let collectives = &mut lock(&self.0).collectives;
        if let Some(captures) = collectives.get(&source).cloned() {
            collectives.entry(graph).or_default().extend(captures);
        }
    }

    /// Only here are the nodes read. An update cannot change their types, and a program may make one in each step.
    pub fn instantiate(&self, executable: Handle, graph: Handle, driver: &Driver, sinks: &Sinks) {
        self.forget_executable(executable);
        let are_kernels = |nodes: Vec<usize>| nodes.iter().all(|&node| driver.type_of_node(node) == Some(NODE_KERNEL));
        self.executable(executable).has_only_kernels.store(driver.nodes(graph).is_some_and(are_kernels), Relaxed);
        self.fill(executable, graph, sinks);
    }

    /// From now on the executable runs the nodes of `graph`.
    pub fn fill(&self, executable: Handle, graph: Handle, sinks: &Sinks) {
        let executable = self.executable(executable);
        executable.has_conditions.store(lock(&self.0).conditional_graphs.contains(&graph), Relaxed);
        let captures = lock(&self.0).collectives.get(&graph).cloned().unwrap_or_default();
        let nodes = Vec::from_iter((FIRST_NODE..).zip(captures));
        if executable.has_collectives.swap(!nodes.is_empty(), Relaxed) || !nodes.is_empty() {
            sinks.describe_graph(ThreadId::current(), sinks.clock.now(), executable.number, &nodes);
        }
    }

    pub fn note_condition(&self, graph: Handle) {
        let mut state = lock(&self.0);
        state.conditional_graphs.insert(graph);
        state.has_conditions = true;
    }

    pub fn has_conditions(&self) -> bool {
        lock(&self.0).has_conditions
    }

    pub fn forget_graph(&self, graph: Handle) {
        let mut state = lock(&self.0);
        state.collectives.remove(&graph);
        state.conditional_graphs.remove(&graph);
    }

    pub fn forget_executable(&self, handle: Handle) {
        lock(&self.0).executables.remove(&handle);
    }
}
