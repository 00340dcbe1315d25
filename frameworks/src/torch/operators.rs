//! Follows the operators and autograd nodes that each thread is in, with `--stacks` or `--shapes`. Nothing is recorded
//! until one of them launches something.

use std::cell::RefCell;
use std::ops::Range;

use gputrace_core::{PackedArgs, StackId, pytorch};
use gputrace_stacks::{Capturer, Context, ModuleId, Modules, StackMemo};

use super::descriptions::{Call, Descriptions};
use super::forward::{ForwardSites, NODES_KEPT, Site};
use super::inputs::{InputStack, Position};
use super::sys::{Library, RecordFunction};

/// Only ends that come on another thread could make it deeper.
const MAX_DEPTH: usize = 256;
/// These stand around the launches of compiled code, and are not the operators that those do the work of.
const WRAPPERS: [&[u8]; 6] =
    [b"CompiledFunction", b"## Call", b"TorchDynamo", b"AOTDispatcher", b"Pregraph", b"CUDAGraph"];

thread_local!(static THREAD: RefCell<Thread> = RefCell::default());

pub struct Operators {
    torch: &'static Library,
    takes_shapes: bool,
    /// `None` without `--stacks`.
    capturer: Option<Capturer>,
    /// `None` without Python, too.
    modules: Option<Modules>,
    forward: ForwardSites,
}

/// What a thread hands to a GPU.
#[derive(Clone, Copy)]
pub enum Work {
    Launch,
    GraphNode,
}

#[derive(Clone, Copy)]
enum Kind {
    /// One of ATen's. The Python frames that called it stay as they are until it ends.
    BuiltIn,
    /// A custom operator, or the forward pass of an autograd function.
    Custom,
    Wrapper,
    Node {
        forward: Option<Site>,
    },
}

struct Open {
    function: RecordFunction,
    kind: Kind,
    name: Range<usize>,
    inputs: [Position; 2],
    /// The one that the thread was in as it began.
    module: Option<ModuleId>,
    /// By [`Work`].
    has_worked: [bool; 2],
}

#[derive(Default)]
struct Thread {
    /// The innermost last.
    open: Vec<Open>,
    names: Vec<u8>,
    inputs: InputStack,
    stacks: StackMemo,
    descriptions: Descriptions,
    /// The number of the first autograd node that has no site yet.
    next_node: Option<u64>,
    /// Of the node that it ran last.
    last_forward: Option<Site>,
}

impl Thread {
    #[inline]
    fn built_in(&self) -> Option<&Open> {
        self.open.last().filter(|open| matches!(open.kind, Kind::BuiltIn))
    }

    #[inline]
    fn node(&self) -> Option<&Open> {
        self.open.iter().rfind(|open| matches!(open.kind, Kind::Node { .. }))
    }

    /// The place of the innermost. One further out than a node, such as a checkpoint's, does not launch that one's work.
    #[inline]
    fn operator(&self) -> Option<usize> {
        let place = self.open.iter().rposition(|open| !matches!(open.kind, Kind::Wrapper))?;
        if matches!(self.open[place].kind, Kind::Node { .. }) { None } else { Some(place) }
    }

    #[inline]
    fn truncate(&mut self, len: usize) {
        if let Some(first) = self.open.get(len) {
            self.names.truncate(first.name.start);
            self.inputs.truncate(first.inputs[0]);
            self.open.truncate(len);
        }
    }
}

/// `None` while the thread ends, and within a call of this.
#[inline]
fn with_thread<T>(body: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    THREAD.try_with(|thread| body(&mut *thread.try_borrow_mut().ok()?)).ok()?
}

impl Operators {
    pub fn new(torch: &'static Library, capturer: Option<Capturer>, takes_shapes: bool) -> Self {
        let modules = capturer.clone().and_then(Modules::new);
        Self { torch, takes_shapes, capturer, modules, forward: ForwardSites::new() }
    }

    pub fn has_unnamed_modules(&self) -> bool {
        self.modules.as_ref().is_some_and(Modules::overflowed)
    }

    #[inline]
    pub fn begin(&self, function: RecordFunction, name: &[u8]) {
        with_thread(|thread| {
            if name.starts_with(b"aten::") {
                self.push(thread, function, Kind::BuiltIn, name);
            } else if let Some(node) = name.strip_prefix(pytorch::AUTOGRAD_RANGE.as_bytes()) {
                self.push(thread, function, Kind::Node { forward: None }, node);
            } else if WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)) {
                self.push(thread, function, Kind::Wrapper, b"");
            } else if !(self.torch.is_async)(function) {
                self.push(thread, function, Kind::Custom, name);
            }
            Some(())
        });
    }

    /// The engine's range around a node also holds its hooks and the summing of its results, so that stands for it.
    pub fn begin_node(&self, function: RecordFunction, name: &[u8]) {
        with_thread(|thread| {
            // A parameter's has no forward pass. It runs straight after the node that gave it its gradient.
            if !name.ends_with(b"::AccumulateGrad") {
                thread.last_forward = self.forward.get(self.torch.node(function));
            }
            let kind = Kind::Node { forward: thread.last_forward };
            match thread.open.last_mut() {
                Some(open) if matches!(open.kind, Kind::Node { forward: None }) => open.kind = kind,
                _ => self.push(thread, function, kind, name),
            }
            Some(())
        });
    }

    #[inline]
    pub fn end(&self, function: RecordFunction) {
        with_thread(|thread| {
            let place = thread.open.iter().rposition(|open| open.function == function)?;
            if place == 0 || !matches!(thread.open[place - 1].kind, Kind::BuiltIn) {
                self.note_new_nodes(thread);
                thread.stacks.end_call();
            }
            thread.truncate(place);
            Some(())
        });
    }

    /// The stack of a call that the thread makes now. `None` if it is in no operator and no node.
    #[inline(always)]
    pub fn take_stack(&self, capturer: &Capturer) -> Option<StackId> {
        with_thread(|thread| {
            thread.open.last()?;
            let node = thread.node();
            let name = |open: Option<&Open>| open.map_or(&[][..], |open| &thread.names[open.name.clone()]);
            let operator = name(thread.operator().map(|place| &thread.open[place]));
            let autograd_node = name(node);
            let autograd_node = autograd_node.strip_prefix(b"torch::autograd::").unwrap_or(autograd_node);
            let forward = node.and_then(forward_of).and_then(|site| site.stack);
            Some(thread.stacks.take_in(capturer, Context { operator, autograd_node, forward }))
        })
    }

    /// Where the thread is now, or in the backward pass where its forward pass was.
    pub fn take_python_stack(&self) -> Option<StackId> {
        with_thread(|thread| self.site(thread).stack)
    }

    /// Gives `record` the arguments that say where the work comes from, if there are any.
    #[inline]
    pub fn describe(&self, work: Work, record: impl FnOnce(PackedArgs<'_>)) {
        with_thread(|thread| {
            let module = self.forward_site(thread).map_or_else(|own| own, |site| site.module);
            let call = thread.operator().filter(|_| self.takes_shapes).map(|place| {
                let open = &mut thread.open[place];
                Call {
                    operator: &thread.names[open.name.clone()],
                    is_named_by_stack: self.capturer.is_some(),
                    inputs: thread.inputs.between(open.inputs),
                    continues: std::mem::replace(&mut open.has_worked[work as usize], true),
                }
            });
            record(thread.descriptions.of(self.modules.as_ref().zip(module), call)?);
            Some(())
        });
    }

    #[inline]
    fn push(&self, thread: &mut Thread, function: RecordFunction, kind: Kind, name: &[u8]) {
        if thread.open.len() == MAX_DEPTH {
            thread.truncate(0);
        }
        let module = match thread.built_in() {
            Some(outer) => outer.module,
            None => {
                if let (Kind::BuiltIn, Some(capturer)) = (kind, &self.capturer) {
                    thread.stacks.begin_call(capturer);
                }
                thread.next_node.get_or_insert_with(|| (self.torch.next_sequence_number)());
                // SAFETY: a module that has no name yet was entered since the last operator began. So Python has only
                // just made this call, and any operator may take the GIL.
                self.modules.as_ref().and_then(|modules| unsafe { modules.name_current() })
            }
        };
        let start = thread.names.len();
        thread.names.extend_from_slice(name);
        let first = thread.inputs.position();
        if self.takes_shapes && matches!(kind, Kind::BuiltIn | Kind::Custom) {
            thread.inputs.push(self.torch, self.torch.inputs(&function));
        }
        let inputs = [first, thread.inputs.position()];
        thread.open.push(Open {
            function,
            kind,
            name: start..thread.names.len(),
            inputs,
            module,
            has_worked: [false; 2],
        });
    }

    /// Gives the nodes that the thread has made since the last time the place where it is now.
    #[inline]
    fn note_new_nodes(&self, thread: &mut Thread) {
        let next = (self.torch.next_sequence_number)();
        if let Some(first) = thread.next_node.replace(next).filter(|&first| first < next && self.capturer.is_some()) {
            let site = self.site(thread);
            let own = (self.torch.current_thread)();
            for number in first.max(next.saturating_sub(NODES_KEPT))..next {
                self.forward.set((own, number), site);
            }
        }
    }

    fn site(&self, thread: &mut Thread) -> Site {
        self.forward_site(thread).unwrap_or_else(|module| {
            let stack = self.capturer.as_ref().and_then(|capturer| thread.stacks.take_python(capturer));
            Site { stack, module }
        })
    }

    /// That of the node that the thread runs, or else the module that it is in. A node that calls modules, as a
    /// checkpoint's does, is a forward pass itself.
    #[inline]
    fn forward_site(&self, thread: &Thread) -> Result<Site, Option<ModuleId>> {
        let module = match thread.built_in() {
            Some(open) => open.module,
            None => self.modules.as_ref().and_then(Modules::current),
        };
        thread.node().filter(|node| node.module == module).and_then(forward_of).ok_or(module)
    }
}

#[inline]
fn forward_of(node: &Open) -> Option<Site> {
    if let Kind::Node { forward } = node.kind { forward } else { None }
}
