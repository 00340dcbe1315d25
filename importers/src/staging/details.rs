//! Calls and operations as other tools describe them. Their correlations and arrows are filled in later.

use gputrace_core::{Call, CallClass, CorrelationId, Detail, Op, OpKind};

pub fn op(kind: OpKind) -> Op {
    Op { kind, correlation: CorrelationId(0), graph: None, capture: None, arrow: false, counters: None }
}

pub fn call_detail(name: &str, bytes: Option<u64>) -> Detail {
    Detail::Call(Call {
        class: CallClass::of(name),
        correlation: CorrelationId(0),
        kernel: None,
        queue: None,
        bytes,
        error: None,
        ops: 0,
        unsampled: None,
        arrow: false,
        stack: None,
    })
}
