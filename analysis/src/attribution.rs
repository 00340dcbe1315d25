//! Charges each GPU operation to a path through the program, and to an operator.
//!
//! The path is the stack of its launch. A launch with no stack stands under its ranges, which in a trace from
//! torch.profiler include the operators and Python's frames.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::pytorch::AUTOGRAD_RANGE;
use gputrace_core::{Frame, Phase, Stack, Text};

use crate::module_path::{ModulePath, PathKind};
use crate::nesting::{Nesting, RangeStackId};
use crate::timeline::{CompactOp, OpSource, Origin, OriginIndex, ProcessTimeline, Span, SpanKind, StackIndex};

pub const NO_OPERATOR: &str = "(no operator)";
const NO_STACK: &str = "(no stack or range)";
const CAPTURED: &str = "(graph node, captured at)";
const UNKNOWN_NODE: &str = "(graph node, capture unknown)";

/// How much of each stack a path shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathStyle {
    /// All frames but those of PyTorch's dispatch.
    Full,
    /// The Python frames of the program and of its libraries but PyTorch, the module and the operator, where a stack has either.
    Brief,
    /// As `Brief`, without the line numbers that any edit would change.
    Comparable,
}

/// The part of the program that some GPU operations are charged to.
#[derive(Clone, Default)]
pub struct Caller {
    /// Outermost first. Empty unless a style was asked for.
    pub path: Vec<Text>,
    pub operator: Option<Text>,
    pub autograd_node: Option<Text>,
    pub phase: Option<Phase>,
    pub module: Option<ModulePath>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    stack: StackIndex,
    source: OpSource,
    origin: OriginIndex,
    own: Option<RangeStackId>,
    inferred: Option<RangeStackId>,
}

pub struct Attribution<'a> {
    timeline: &'a ProcessTimeline,
    style: Option<PathStyle>,
    nesting: Nesting,
    waiters: Nesting,
    known: HashMap<Key, usize>,
    callers: Vec<Caller>,
}

impl<'a> Attribution<'a> {
    pub fn new(timeline: &'a ProcessTimeline, style: Option<PathStyle>) -> Self {
        let mut spans: Vec<&Span> =
            timeline.spans.iter().filter(|span| !matches!(span.kind, SpanKind::Call(_))).collect();
        if style.is_some() {
            spans.extend(&timeline.frames);
            spans.sort_by_key(|span| (span.start, Reverse(span.end)));
        }
        let waiters = if style.is_some() { Nesting::new(timeline.ranges()) } else { Nesting::default() };
        Self { timeline, style, nesting: Nesting::new(spans), waiters, known: HashMap::default(), callers: Vec::new() }
    }

    /// Whether any operation can have an operator.
    pub fn is_worthwhile(timeline: &ProcessTimeline) -> bool {
        !timeline.stacks.captures.is_empty()
            || !timeline.origins.is_empty()
            || timeline.sites.iter().any(|site| site.stack != StackIndex::NONE)
            || timeline.spans.iter().any(|span| span.kind == SpanKind::Operator)
    }

    /// All that [`Self::of`] has returned so far.
    pub fn callers(&self) -> &[Caller] {
        &self.callers
    }

    /// An index into [`Self::callers`].
    pub fn of(&mut self, op: CompactOp) -> usize {
        let site = self.timeline.site(op);
        let mut key = Key { stack: site.stack, source: site.source, origin: site.origin, own: None, inferred: None };
        if site.stack == StackIndex::NONE
            && let Some(launched) = op.launched()
        {
            let open_ranges = |nesting: &Nesting, thread: Option<_>| Some(nesting.at(thread?, launched)?.0);
            key.own = open_ranges(&self.nesting, site.thread);
            key.inferred = open_ranges(&self.waiters, site.waiter);
        }
        if let Some(&index) = self.known.get(&key) {
            return index;
        }
        let index = self.callers.len();
        self.callers.push(self.describe(key));
        self.known.insert(key, index);
        index
    }

    fn describe(&self, key: Key) -> Caller {
        let stacks = &self.timeline.stacks;
        let origin = self.timeline.origins.get(key.origin);
        let mut launch = match stacks.stack(key.stack) {
            Some(stack) => self.by_stack(stack, origin.filter(|_| key.source == OpSource::Direct)),
            None => self.by_ranges(key),
        };
        if launch.path.is_empty() {
            launch.path.push(NO_STACK.into());
        }
        let mut path = launch.path;
        let scope = origin.and_then(|origin| origin.module.as_ref()).filter(|path| path.kind == PathKind::Scope);
        let scopes = scope.map_or(&[][..], |path| &path.parts);
        let mut caller = match key.source {
            OpSource::Direct | OpSource::UnknownNode if !scopes.is_empty() => {
                path.extend(scopes.iter().cloned());
                Caller { path, ..Caller::default() }
            }
            OpSource::Direct => Caller { path, ..launch },
            // The operator around a replay did not launch these kernels.
            OpSource::UnknownNode => {
                path.push(UNKNOWN_NODE.into());
                Caller { path, phase: launch.phase, ..Caller::default() }
            }
            OpSource::Captured(index) => {
                let capture = &stacks.captures[index as usize];
                let node = stacks.stack(capture.stack).map(|stack| self.by_stack(stack, origin)).unwrap_or_default();
                path.push(CAPTURED.into());
                path.extend(capture.ranges.iter().map(|&name| self.timeline.names.text(name).clone()));
                path.extend(node.path);
                Caller { path, ..node }
            }
        };
        if let Some(origin) = origin {
            caller.operator = caller.operator.or(origin.operator.clone());
            caller.phase = caller.phase.or(origin.phase);
            caller.module.clone_from(&origin.module);
        }
        caller
    }

    fn by_stack(&self, stack: &Stack, origin: Option<&Origin>) -> Caller {
        let is_comparable = self.style == Some(PathStyle::Comparable);
        let label = |frame: &Frame| match frame.line() {
            // Its file has a hash for a name.
            Some(_) if frame.source_nodes().is_some() => frame.function.clone(),
            Some(_) if is_comparable => format!("{} ({})", frame.function, frame.file_name()).into(),
            Some(line) => format!("{} ({line})", frame.function).into(),
            None => frame.function.clone(),
        };
        let module = origin.and_then(|origin| origin.module.as_ref()).filter(|path| path.kind == PathKind::Module);
        let module = module.filter(|_| !is_comparable).map(|path| Text::from(format!("[{}]", path.name())));
        let mut path = Vec::new();
        if matches!(self.style, Some(PathStyle::Brief | PathStyle::Comparable)) {
            path.extend(
                stack.model_frames().filter(|frame| frame.line().is_some() && !frame.is_generated()).map(label),
            );
            path.extend(module.clone());
            path.extend(stack.frames.iter().filter(|frame| frame.source_nodes().is_some()).map(|frame| label(frame)));
            path.extend(stack.autograd_node.iter().chain(&stack.operator).cloned());
        }
        if self.style.is_some() && path.is_empty() {
            let shown = Vec::from_iter(stack.frames.iter().filter(|frame| !is_dispatch(frame)));
            path.extend(shown.iter().map(|frame| label(frame)));
            if let Some(module) = module {
                path.insert(shown.iter().rposition(|frame| frame.line().is_some()).map_or(0, |last| last + 1), module);
            }
        }
        Caller {
            path,
            operator: stack.operator.clone(),
            autograd_node: stack.autograd_node.clone(),
            phase: stack.phase,
            module: None,
        }
    }

    fn by_ranges(&self, key: Key) -> Caller {
        let names = &self.timeline.names;
        let mut caller = Caller::default();
        let mut in_optimizer = false;
        for (name, kind) in self.nesting.outwards(key.own) {
            let name = names.text(name);
            in_optimizer |= name.starts_with("Optimizer.");
            if kind == SpanKind::Operator && caller.autograd_node.is_none() {
                if let Some(node) = name.strip_prefix(AUTOGRAD_RANGE) {
                    caller.autograd_node = Some(node.into());
                } else if caller.operator.is_none() {
                    caller.operator = Some(name.clone());
                }
            }
            if self.style.is_some() {
                caller.path.push(name.clone());
            }
        }
        let inferred = self.waiters.outwards(key.inferred);
        caller.path.extend(inferred.map(|(name, _)| format!("{} (inferred)", names.text(name)).into()));
        caller.path.reverse();
        if caller.autograd_node.is_some() {
            caller.phase = Some(Phase::Backward);
        } else if in_optimizer {
            caller.phase = Some(Phase::Optimizer);
        } else if caller.operator.is_some() {
            caller.phase = Some(Phase::Forward);
        }
        caller
    }
}

/// Whether it only passes a call on, from a module to its `forward` or from an operator to its kernel.
fn is_dispatch(frame: &Frame) -> bool {
    const STARTS: [&str; 8] = [
        "c10::impl::",
        "c10::Dispatcher::",
        "c10::KernelFunction::",
        "c10::BoxedKernel::",
        "at::(anonymous namespace)::wrapper_",
        "at::(anonymous namespace)::(anonymous namespace)::wrapper_",
        "torch::autograd::VariableType::",
        "torch::ADInplaceOrView::",
    ];
    let function = &*frame.function;
    if frame.line().is_some() {
        return frame.file.ends_with("/torch/nn/modules/module.py") && function.contains("_call_impl");
    }
    STARTS.iter().any(|start| function.starts_with(start))
        || function.starts_with("at::_ops::") && function.ends_with("::redispatch")
}

impl Caller {
    /// Work that an autograd node launches outside any operator is the node's own.
    pub fn operator_name(&self) -> Option<&Text> {
        self.operator.as_ref().or(self.autograd_node.as_ref())
    }
}
