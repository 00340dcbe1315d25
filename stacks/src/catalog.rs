//! The stacks that a process has taken, by id, as a trace holds them.

use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{Error, Frame, Phase, Place, Stack, StackId, Text, to_text};

use crate::capture::Capturer;
use crate::derived::Derived;
use crate::frame::{FrameKind, ResolvedFrame};
use crate::function_names::FunctionName;
use crate::generated::GeneratedFiles;
use crate::operator::{Operator, find_operator};
use crate::resolve::Resolver;

/// The frames only save work, so they are simply forgotten at this many.
const MAX_CACHED_FRAMES: usize = 1 << 14;
/// The frame between those of the forward pass and those of its backward work.
const BACKWARD: &str = "(backward)";

/// For the writer's thread: it reads files.
pub struct Catalog {
    capturer: Capturer,
    resolver: Resolver,
    /// As many as the capturer has room for.
    stacks: HashMap<StackId, Option<Arc<Stack>>>,
    frames: HashMap<ResolvedFrame, DemangledFrame>,
    generated: GeneratedFiles,
}

#[derive(Clone)]
pub(crate) struct DemangledFrame {
    pub frame: Arc<Frame>,
    /// With its parameters and template arguments, which the frame leaves out.
    full_name: Text,
}

impl Catalog {
    pub fn new(capturer: Capturer) -> Self {
        Self {
            resolver: capturer.resolver(),
            capturer,
            stacks: HashMap::default(),
            frames: HashMap::default(),
            generated: GeneratedFiles::default(),
        }
    }

    /// `None` for a stack with no frames.
    #[inline]
    pub fn get(&mut self, id: StackId) -> Option<Arc<Stack>> {
        if let Some(stack) = self.stacks.get(&id) {
            return stack.clone();
        }
        let stack = match self.capturer.clone().derived(id) {
            Some(derived) => self.derive(derived),
            None => self.resolve(id),
        };
        self.stacks.insert(id, stack.clone());
        stack
    }

    /// Call now and then: it also looks for a Python that was loaded late. Until the end, one may yet be.
    pub fn problems(&mut self, at_end: bool) -> Vec<Error> {
        self.resolver.look_for_python();
        if self.stacks.is_empty() || (!at_end && self.capturer.awaits_python()) {
            return Vec::new();
        }
        self.capturer.problems()
    }

    /// Backward work stands under the frames of its forward pass, in place of those that lead to the autograd engine.
    #[cold]
    fn derive(&mut self, derived: &Derived) -> Option<Arc<Stack>> {
        let mut stack = self.get(derived.own).as_deref().cloned().unwrap_or_default();
        let text = |name: &[u8]| if name.is_empty() { None } else { Some(to_text(name)) };
        stack.operator = text(&derived.operator);
        stack.autograd_node = text(&derived.autograd_node);
        if stack.autograd_node.is_some() {
            stack.phase = Some(Phase::Backward);
        } else if stack.frames.iter().any(|frame| frame.line().is_some()) {
            stack.phase.get_or_insert(Phase::Forward);
        }
        if let Some(forward) = derived.forward.and_then(|id| self.get(id)) {
            let engine = stack.frames.iter().rposition(|frame| is_in_engine(frame)).map_or(0, |index| index + 1);
            let marker = Frame { function: BACKWARD.into(), file: Text::default(), place: Place::Offset(0) };
            // One node stands for all of a compiled graph, and not for the kernel that was running when it was noticed.
            let callers = forward.frames.iter().take_while(|frame| !frame.is_generated());
            stack.frames.splice(..engine, callers.cloned().chain([Arc::new(marker)]));
        }
        if stack.frames.is_empty() { None } else { Some(Arc::new(stack)) }
    }

    #[cold]
    fn resolve(&mut self, id: StackId) -> Option<Arc<Stack>> {
        if self.frames.len() > MAX_CACHED_FRAMES {
            self.frames.clear();
        }
        let mut demangled = Vec::new();
        for frame in self.resolver.resolve(self.capturer.raw(id)?) {
            let name = |frame: &_| with_source_nodes(demangle_frame(frame), &mut self.generated);
            demangled.push(self.frames.entry(frame).or_insert_with_key(name).clone());
        }
        if demangled.is_empty() {
            return None;
        }
        let operator = find_operator(demangled.iter().map(|each| (&*each.full_name, &*each.frame.file)));
        let frames: Vec<_> = demangled.iter().map(|each| each.frame.clone()).collect();
        Some(Arc::new(Stack {
            phase: phase(&operator, &frames),
            frames,
            operator: operator.aten.map(Text::from),
            autograd_node: operator.node.map(Text::from),
        }))
    }
}

fn is_in_engine(frame: &Frame) -> bool {
    frame.function.starts_with("torch::autograd::Engine::") || &*frame.function == "_engine_run_backward"
}

fn with_source_nodes(mut named: DemangledFrame, generated: &mut GeneratedFiles) -> DemangledFrame {
    if let Place::Line(line) = named.frame.place
        && named.frame.is_generated()
        && let Some(nodes) = generated.source_nodes(&named.frame.file, line)
    {
        Arc::make_mut(&mut named.frame).function = format!("{}{nodes}", Frame::SOURCE_NODES).into();
    }
    named
}

fn phase(operator: &Operator, frames: &[Arc<Frame>]) -> Option<Phase> {
    if operator.in_backward {
        return Some(Phase::Backward);
    }
    if operator.in_optimizer {
        return Some(Phase::Optimizer);
    }
    let in_torch = operator.aten.is_some() || frames.iter().any(|frame| frame.file.contains("/torch/nn/"));
    // Only Python's frames tell the optimizer's operators from the forward pass's.
    let has_python = frames.iter().any(|frame| matches!(frame.place, Place::Line(_)));
    if in_torch && has_python { Some(Phase::Forward) } else { None }
}

pub(crate) fn demangle_frame(resolved: &ResolvedFrame) -> DemangledFrame {
    let place = match resolved.kind {
        FrameKind::Native => Place::Offset(resolved.offset.unwrap_or(0)),
        FrameKind::Python => Place::Line(resolved.line.unwrap_or(0)),
    };
    let mut frame = Frame { function: Text::default(), file: to_text(resolved.file.as_bytes()), place };
    let name = match (place, &*resolved.function) {
        (Place::Offset(offset), "") => FunctionName::verbatim(&format!("{}+{offset:#x}", frame.file_name())),
        (Place::Offset(_), symbol) => FunctionName::of_symbol(symbol),
        (Place::Line(_), "") => FunctionName::verbatim("(unnamed)"),
        (Place::Line(_), function) => FunctionName::verbatim(function),
    };
    frame.function = name.short;
    DemangledFrame { frame: Arc::new(frame), full_name: name.full }
}
