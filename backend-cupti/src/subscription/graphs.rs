//! Follows the program's graphs as they are made, changed, launched and destroyed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use gputrace_core::{ActivityKind, Config, CorrelationId, ExpectedOps, GraphMode, Sinks, ThreadId};
use gputrace_cuda_driver::driver::Driver;
use gputrace_cuda_driver::parameters::word;
use gputrace_process::guest::lock;

use super::call::Call;
use super::call_table::Interest;
use super::graph_captures::CaptureTracker;
use super::graph_sizes::{self, GraphSizes};
use super::graph_survey::{Conditionals, Survey};
use super::graph_timing::GraphTiming;
use super::launchers::launchers_in;
use super::thread::ThreadState;
use crate::activity::{Fact, Facts, GraphTraits, KernelName, Kinds};
use crate::sys::{self, Cupti, ResourceData, query};

/// From this version on, CUPTI does not go back to timing nodes once it has timed a whole graph.
const CUPTI_13_5: u32 = 130_500;

pub struct Graphs {
    cupti: &'static Cupti,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    facts: Arc<Facts>,
    sizes: GraphSizes,
    conditionals: Conditionals,
    /// Of the graph that each thread is instantiating.
    surveys: Mutex<HashMap<ThreadId, Survey>>,
    /// The kernels that can launch work.
    launchers: Mutex<HashSet<KernelName>>,
    has_unloaded_code: AtomicBool,
    /// `None` unless graphs are timed by their nodes.
    nodes: Option<Box<(GraphTiming, CaptureTracker)>>,
}

impl Graphs {
    pub fn new(
        config: &Config,
        cupti: &'static Cupti,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
        facts: Arc<Facts>,
    ) -> Self {
        let nodes = (config.graphs == GraphMode::Nodes).then(|| {
            // SAFETY: the pointer is writable.
            let version = query(|version| unsafe { (cupti.get_version)(version) }).unwrap_or(0);
            let may_switch = version < CUPTI_13_5 && config.kinds.contains(ActivityKind::Kernel);
            let captures = CaptureTracker::new(config.follows_graphs(), cupti, driver, sinks, facts.clone());
            Box::new((GraphTiming::new(may_switch, sinks), captures))
        });
        Self {
            cupti,
            driver,
            sinks,
            facts,
            sizes: GraphSizes::default(),
            conditionals: Conditionals::new(cupti),
            surveys: Mutex::default(),
            launchers: Mutex::default(),
            has_unloaded_code: AtomicBool::new(false),
            nodes,
        }
    }

    /// The resource callbacks that it needs beyond the usual ones.
    pub fn resource_callbacks(&self) -> &'static [u32] {
        if self.nodes.is_some() { &[sys::GRAPH_NODE_CLONED, sys::GRAPH_NODE_DESTROYED] } else { &[] }
    }

    /// CUPTI's records give a kernel that takes an unloaded one's place that one's name.
    pub fn code_is_unloading(&self) {
        self.has_unloaded_code.store(true, Relaxed);
        if let Some(captures) = self.captures() {
            captures.take_names();
        }
    }

    pub fn launch_entered(&self, call: Call<'_>, correlation: CorrelationId, kinds: &Kinds) {
        if let Some(graph) = self.timing().and_then(|timing| timing.enter_launch(exec_of(call), kinds)) {
            self.facts.post(Fact::Replay { graph, correlation, at: self.sinks.clock.now() });
        }
    }

    /// Leaves with the thread how many records the launch gets while kernels get theirs.
    pub fn launch_returned(&self, thread: &ThreadState, call: Call<'_>, kinds: &Kinds) {
        thread.set_ops_of_graph(match self.timing() {
            Some(timing) => timing.leave_launch(kinds).unwrap_or_else(|| self.sizes.get(exec_of(call))),
            None => ExpectedOps::Exactly(1),
        });
    }

    pub fn call_entered(&self, call: Call<'_>, interest: Interest, kinds: &Kinds) {
        match interest {
            Interest::InstantiatesGraph => self.survey(call, kinds),
            Interest::UploadsGraph | Interest::UpdatesGraph => {
                if let Some(timing) = self.timing() {
                    timing.enter_rebuild(exec_of(call), kinds);
                }
            }
            _ => {}
        }
        if let Some(captures) = self.captures() {
            captures.call_entered(interest);
        }
    }

    pub fn call_returned(&self, call: Call<'_>, interest: Interest, correlation: CorrelationId, kinds: &Kinds) {
        match interest {
            Interest::InstantiatesGraph => _ = self.instantiated(call, kinds),
            Interest::UploadsGraph | Interest::UpdatesGraph => {
                if let Some(timing) = self.timing() {
                    timing.leave(kinds);
                }
            }
            Interest::SwitchesGraphNode if call.succeeded() => self.sizes.set(exec_of(call), graph_sizes::UNKNOWN),
            Interest::AddsNode { params } if call.succeeded() => _ = self.node_added(call, params.into()),
            _ => {}
        }
        if let Some(captures) = self.captures() {
            captures.call_returned(call, interest, correlation);
        }
    }

    /// # Safety
    /// `data` is what CUPTI passed for the resource callback `id`.
    pub unsafe fn resource_changed(&self, id: u32, data: &ResourceData) {
        if id == sys::MODULE_LOADED {
            // SAFETY: by the caller's promise.
            return self.code_loaded(unsafe { data.cubin() }.unwrap_or_default());
        }
        let is_followed = matches!(
            id,
            sys::GRAPH_NODE_CREATED | sys::GRAPH_NODE_CLONED | sys::GRAPH_NODE_DESTROYED | sys::GRAPH_EXEC_DESTROYED
        );
        if !is_followed {
            return;
        }
        // SAFETY: for these callbacks the descriptor is a graph's.
        let Some(graph) = (unsafe { data.descriptor.as_ref() }) else { return };
        if id == sys::GRAPH_EXEC_DESTROYED {
            return self.destroyed(graph.exec as usize);
        }
        let Some(captures) = self.captures() else { return };
        match id {
            sys::GRAPH_NODE_CREATED => captures.node_created(graph.node as usize),
            sys::GRAPH_NODE_CLONED => captures.node_cloned(graph.node as usize, graph.original_node as usize),
            _ => captures.node_destroyed(graph.node as usize),
        }
    }

    fn timing(&self) -> Option<&GraphTiming> {
        self.nodes.as_ref().map(|nodes| &nodes.0)
    }

    fn captures(&self) -> Option<&CaptureTracker> {
        self.nodes.as_ref().map(|nodes| &nodes.1)
    }

    fn code_loaded(&self, cubin: &[u8]) {
        for name in launchers_in(cubin) {
            let name = KernelName::from(name);
            if lock(&self.launchers).insert(name.clone()) {
                self.facts.post(Fact::Launcher(name));
            }
        }
    }

    fn node_added(&self, call: Call<'_>, params: usize) -> Option<()> {
        // SAFETY: the call begins with the place for its result, and a test finds its parameters in the headers.
        unsafe {
            let node = word(call.parameter(0)? as *const u64, 0)?;
            self.conditionals.node_added(node as usize, call.parameter(params)? as *const u64)
        }
    }

    fn survey(&self, call: Call<'_>, kinds: &Kinds) {
        // SAFETY: every cuGraphInstantiate has the graph second. The driver checks it for us as it will for the call.
        let Some((graph, driver)) = unsafe { call.parameter(1) }.zip(self.driver) else { return };
        let Some(survey) = Survey::of(graph as usize, driver, &self.conditionals) else { return };
        if let Some(timing) = self.timing() {
            timing.enter_instantiation(&survey, kinds);
        }
        lock(&self.surveys).insert(ThreadId::current(), survey);
    }

    fn instantiated(&self, call: Call<'_>, kinds: &Kinds) -> Option<()> {
        let can_be_whole = self.timing().and_then(|timing| timing.leave(kinds)) == Some(true);
        let survey = lock(&self.surveys).remove(&ThreadId::current());
        if !call.succeeded() {
            return None;
        }
        // SAFETY: every cuGraphInstantiate begins with the place for its result.
        let exec = unsafe { word(call.parameter(0)? as *const u64, 0) }? as usize;
        self.sizes.set(exec, survey.as_ref().map_or(graph_sizes::UNKNOWN, Survey::expected_ops));
        let survey = survey?;
        let graph = self.cupti.id_of_exec(exec);
        if let Some(timing) = self.timing() {
            timing.add(exec, graph.unwrap_or(0), &survey, can_be_whole);
        }
        let traits = self.traits_of(&survey, self.driver?);
        if traits != GraphTraits::default() {
            self.facts.post(Fact::Graph { graph: graph?, traits });
        }
        Some(())
    }

    /// Only now is the code of every node sure to be loaded.
    fn traits_of(&self, survey: &Survey, driver: &Driver) -> GraphTraits {
        let launchers = lock(&self.launchers).clone();
        let name_of = |node: &usize| driver.kernel_of_node(*node);
        let mut traits = GraphTraits {
            is_conditional: survey.is_conditional && self.nodes.is_some(),
            has_updatable_nodes: survey.updatable > 0,
            ..GraphTraits::default()
        };
        if !launchers.is_empty() {
            let mut names = survey.kernels.iter().chain(&survey.body_kernels).filter_map(name_of);
            traits.launcher = names.find_map(|name| launchers.get(name).cloned());
        }
        if traits.is_conditional && self.has_unloaded_code.load(Relaxed) {
            traits.body_kernels = Some(survey.body_kernels.iter().filter_map(name_of).map(KernelName::from).collect());
        }
        traits
    }

    fn destroyed(&self, exec: usize) {
        self.sizes.remove(exec);
        if let Some((timing, captures)) = self.nodes.as_deref() {
            timing.remove(exec);
            captures.exec_destroyed(exec);
        }
        if let Some(graph) = self.cupti.id_of_exec(exec) {
            self.facts.post(Fact::GraphDestroyed { graph, at: self.sinks.clock.now() });
        }
    }
}

/// For a call on an executable graph.
fn exec_of(call: Call<'_>) -> usize {
    // SAFETY: that is its first parameter.
    unsafe { call.parameter(0) }.unwrap_or(0) as usize
}
