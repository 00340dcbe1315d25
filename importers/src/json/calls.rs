//! A host call as other tools describe it: by its name, and perhaps its size.

use gputrace_core::{Call, CallClass, CorrelationId, Detail};

pub fn call_detail(name: &str, bytes: Option<u64>) -> Detail {
    let (class, correlation) = (CallClass::of(name), CorrelationId(0));
    Detail::Call(Call {
        class,
        correlation,
        kernel: None,
        queue: None,
        bytes,
        error: None,
        ops: 0,
        arrow: false,
        stack: None,
    })
}
