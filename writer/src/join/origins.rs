//! Puts on a kernel's own slice where in the program it comes from.

use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::pytorch::origin;
use gputrace_core::{Args, Detail, Slice, Stack, Text, Value};

/// What takes a pass over a stack's frames.
struct StackFacts {
    /// So that its address stays its own.
    _stack: Arc<Stack>,
    line: Option<Text>,
    source_nodes: Option<Text>,
}

pub struct Origins {
    /// By address. There are as many as the catalog has room for.
    stacks: HashMap<usize, StackFacts>,
    /// The arguments' names: operator, line and source nodes.
    names: [Text; 3],
}

impl Default for Origins {
    fn default() -> Self {
        Self {
            stacks: HashMap::default(),
            names: [origin::OPERATOR, origin::LINE, origin::SOURCE_NODES].map(Text::from),
        }
    }
}

impl Origins {
    /// `stack` and `args` are of its launch, or of its node's capture.
    #[inline]
    pub fn describe(&mut self, slice: &mut Slice, stack: Option<&Arc<Stack>>, args: Option<&Args>) {
        for (name, value) in args.into_iter().flat_map(Args::iter) {
            if origin::ALL.contains(&&**name) {
                slice.args.set(name.clone(), value.clone());
            }
        }
        let Some(stack) = stack else { return };
        let facts = self.stacks.entry(Arc::as_ptr(stack) as usize).or_insert_with(|| StackFacts {
            _stack: stack.clone(),
            line: stack.line(),
            source_nodes: stack.source_nodes().map(Text::from),
        });
        // A node shows its capture's stack, with that one's operator and line.
        let is_shown = matches!(&slice.detail, Detail::Op(op) if op.capture.is_some());
        let operator = stack.operator_of(&slice.name).filter(|_| !is_shown || stack.operator.is_none());
        let texts = [operator, facts.line.as_ref().filter(|_| !is_shown), facts.source_nodes.as_ref()];
        for (name, text) in self.names.iter().zip(texts) {
            if let Some(text) = text {
                slice.args.set(name.clone(), Value::Text(text.clone()));
            }
        }
    }
}
