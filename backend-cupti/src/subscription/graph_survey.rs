//! Reads a graph through the driver as it is instantiated. CUPTI's node callbacks call every node a kernel.

use std::sync::Mutex;

use foldhash::HashSet;
use gputrace_core::{ExpectedOps, GraphReader, Recent};
use gputrace_cuda_driver::driver::{Driver, NODE_CHILD_GRAPH, NODE_CONDITIONAL, NODE_KERNEL};
use gputrace_cuda_driver::parameters::word;
use gputrace_process::guest::lock;

use crate::sys::Cupti;

const MAX_NESTING: u32 = 32;
const CONDITIONALS_KEPT: usize = 1 << 16;
/// In a body, the driver makes a few kernels of a copy or a memset.
const RECORDS_OF_OTHER_NODE: u32 = 4;

/// In the parameters of a conditional node, in words: its kind with the number of its bodies, and their array.
pub const CONDITIONAL_KIND: usize = 3;
pub const CONDITIONAL_BODIES: usize = 4;
const KIND_IF: u32 = 0;
const KIND_SWITCH: u32 = 2;

#[derive(Clone)]
struct Conditional {
    may_repeat: bool,
    bodies: Vec<usize>,
}

/// What the program said of each conditional node as it added it, which CUDA 13.0's driver does not tell afterwards.
pub struct Conditionals {
    cupti: &'static Cupti,
    /// By CUPTI's id, because a handle is used again.
    known: Mutex<Recent<u64, Conditional>>,
}

impl Conditionals {
    pub fn new(cupti: &'static Cupti) -> Self {
        Self { cupti, known: Mutex::new(Recent::new(CONDITIONALS_KEPT)) }
    }

    /// # Safety
    /// `params` is the `CUgraphNodeParams` with which `node` has just been added.
    pub unsafe fn node_added(&self, node: usize, params: *const u64) -> Option<()> {
        // SAFETY: by the caller's promise. The driver has filled the array of bodies.
        let conditional = unsafe {
            if word(params, 0)? as u32 != NODE_CONDITIONAL {
                return None;
            }
            let kind_and_count = word(params, CONDITIONAL_KIND)?;
            let bodies = word(params, CONDITIONAL_BODIES)? as *const u64;
            let bodies = (0..(kind_and_count >> 32) as usize).map(|index| Some(word(bodies, index)? as usize));
            let may_repeat = !matches!(kind_and_count as u32, KIND_IF | KIND_SWITCH);
            Conditional { may_repeat, bodies: bodies.collect::<Option<_>>()? }
        };
        let id = self.cupti.id_of_node(node)?;
        lock(&self.known).set(id, conditional);
        Some(())
    }

    fn get(&self, node: usize) -> Option<Conditional> {
        let id = self.cupti.id_of_node(node)?;
        lock(&self.known).get(&id)
    }
}

#[derive(Default)]
pub struct Survey {
    /// The kernel nodes outside conditional nodes, and those inside.
    pub kernels: Vec<usize>,
    pub body_kernels: Vec<usize>,
    /// How many of `kernels` a kernel may disable.
    pub updatable: u32,
    has_other_nodes: bool,
    pub is_conditional: bool,
    body_records: u32,
    /// A body may repeat, or nothing would show which launch its records are from.
    needs_whole: bool,
}

impl Survey {
    pub fn of(graph: usize, driver: &Driver, conditionals: &Conditionals) -> Option<Self> {
        let mut survey = Self::default();
        survey.add(graph, driver, conditionals, false, 0)?;
        Some(survey)
    }

    /// Every kernel node runs once, unless it is disabled. The driver may merge or split the other kinds.
    pub fn expected_ops(&self) -> ExpectedOps {
        let sure = self.kernels.len() as u32 - self.updatable;
        if self.has_other_nodes || self.updatable > 0 { ExpectedOps::AtLeast(sure) } else { ExpectedOps::Exactly(sure) }
    }

    /// The most records that the bodies make in one launch. `None` if the graph can only be timed whole.
    pub fn body_records(&self) -> Option<u32> {
        (!self.needs_whole).then_some(self.body_records)
    }

    fn add(
        &mut self,
        graph: usize,
        driver: &Driver,
        conditionals: &Conditionals,
        is_body: bool,
        nesting: u32,
    ) -> Option<()> {
        if nesting > MAX_NESTING {
            return None;
        }
        for node in driver.nodes(graph)? {
            match driver.type_of_node(node)? {
                NODE_KERNEL if is_body => {
                    self.body_kernels.push(node);
                    self.body_records += 1;
                }
                NODE_KERNEL => {
                    self.kernels.push(node);
                    self.updatable += u32::from(driver.is_updatable_by_kernels(node));
                }
                NODE_CHILD_GRAPH => self.add(driver.graph_in(node)?, driver, conditionals, is_body, nesting + 1)?,
                NODE_CONDITIONAL => {
                    self.is_conditional = true;
                    self.has_other_nodes = true;
                    let conditional =
                        conditionals.get(node).unwrap_or(Conditional { may_repeat: true, bodies: vec![] });
                    self.needs_whole |= conditional.may_repeat || !is_body && !follows_a_kernel(node, driver);
                    for body in conditional.bodies {
                        self.needs_whole |= self.add(body, driver, conditionals, true, nesting + 1).is_none();
                    }
                }
                _ if is_body => self.body_records += RECORDS_OF_OTHER_NODE,
                _ => self.has_other_nodes = true,
            }
        }
        Some(())
    }
}

fn follows_a_kernel(node: usize, driver: &Driver) -> bool {
    let mut seen = HashSet::default();
    let mut unread = vec![node];
    while let Some(node) = unread.pop() {
        for earlier in driver.dependencies(node).unwrap_or_default() {
            if driver.type_of_node(earlier) == Some(NODE_KERNEL) {
                return true;
            }
            if seen.insert(earlier) {
                unread.push(earlier);
            }
        }
    }
    false
}
