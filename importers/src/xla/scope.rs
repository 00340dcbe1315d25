//! Where in the program a GPU operation comes from. XLA compiles a traced function and runs it later, so that is told
//! as it is for a graph's node: by what was open when the operation was captured.

use std::sync::Arc;

use gputrace_core::pytorch::origin;
use gputrace_core::{Args, Capture, Collective, CollectiveOp, Frame, OpKind, Place, Stack, Value, to_text, xla};

use super::event::Event;

const COLLECTIVES: [(&str, CollectiveOp); 7] = [
    ("all-reduce", CollectiveOp::AllReduce),
    ("all-gather", CollectiveOp::AllGather),
    ("reduce-scatter", CollectiveOp::ReduceScatter),
    ("all-to-all", CollectiveOp::AllToAll),
    ("ragged-all-to-all", CollectiveOp::AllToAll),
    ("collective-broadcast", CollectiveOp::Broadcast),
    ("collective-permute", CollectiveOp::SendRecv),
];

/// What the compiled program says of one of its instructions.
pub struct Source<'a> {
    pub instruction: &'a str,
    /// Such as `jit(step)/jvp(Net)/Dense_0/dot_general`.
    pub op_name: &'a str,
    pub frames: Vec<Arc<Frame>>,
}

/// A command buffer is a CUDA graph. Its kernels all have its name in place of their own operations'.
pub fn is_command_buffer(hlo_op: &str) -> bool {
    hlo_op.starts_with("command_buffer")
}

/// Also adds the operation's arguments.
pub fn capture(
    event: &Event<'_, '_>,
    kind: OpKind,
    source: Option<Source<'_>>,
    args: &mut Args,
) -> Option<Arc<Capture>> {
    let is_kernel = matches!(kind, OpKind::Kernel(_));
    let hlo_op = event.text("hlo_op");
    // TensorFlow's own is such as `model/dense/MatMul:MatMul`.
    let tf_op = event.text("tf_op").and_then(|op| op.rsplit_once(':')).filter(|(name, _)| *name != "XlaModule");
    let operator = match hlo_op {
        Some(hlo_op) if is_command_buffer(hlo_op) && is_kernel => Some(event.name),
        Some(hlo_op) => Some(hlo_op),
        None => tf_op.map(|(_, kind)| kind).filter(|kind| !kind.is_empty()),
    };
    let compiled = source.as_ref().map(|source| source.op_name).filter(|name| !name.is_empty());
    let op_name = compiled.or(event.text("name")).or(tf_op.map(|(name, _)| name));
    // An operation that was made from several has all of their names.
    let op_name = op_name.and_then(|names| names.split(';').next());

    if let Some(op_name) = op_name {
        args.set(origin::SCOPE.into(), Value::Text(to_text(op_name.as_bytes())));
    }
    if let Some(source) = &source {
        args.set("hlo_op".into(), Value::Text(to_text(source.instruction.as_bytes())));
    }
    if is_kernel
        && let Some(&(_, op)) = COLLECTIVES.iter().find(|(name, _)| hlo_op.is_some_and(|op| op.starts_with(name)))
    {
        Collective { op, ..Collective::default() }.write(args);
    }
    let operator = to_text(operator.or(op_name)?.as_bytes());
    let mut frames = source.map(|source| source.frames).unwrap_or_default();
    // To Perfetto, a stack with no frame is an error.
    if frames.is_empty() {
        let file = to_text(event.text("hlo_module").unwrap_or("graph").as_bytes());
        frames.push(Arc::new(Frame { function: operator.clone(), file, place: Place::Offset(0) }));
    }
    let stack = Stack { frames, operator: Some(operator), autograd_node: None, phase: op_name.and_then(xla::phase) };
    let ranges = xla::scopes(op_name.unwrap_or_default()).iter().map(|scope| to_text(scope.as_bytes())).collect();
    Some(Arc::new(Capture { ranges, stack: Some(Arc::new(stack)) }))
}
