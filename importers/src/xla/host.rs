//! What an event on a thread is.

use gputrace_core::{Annotation, CallClass, Detail, to_text};

use super::event::Event;
use super::gpu;
use crate::staging::{MemorySample, call_detail};

/// XLA's names for the kinds of CUPTI's own work.
const OVERHEADS: [&str; 9] = [
    "BUFFER_FLUSH",
    "COMPILER",
    "INSTRUMENTATION",
    "RESOURCE",
    "ACTIVITY_BUFFER_REQUEST",
    "COMMAND_BUFFER_FULL",
    "RUNTIME_TRIGGERED_MODULE_LOADING",
    "LAZY_FUNCTION_LOADING",
    "<UNKNOWN>",
];
/// With `Produce` or `Consume`, these mark elements of tf.data.
const DATA_STAGES: [&str; 5] = ["Prefetch", "ParallelInterleave", "ParallelMap", "MapAndBatch", "ParseExample"];

pub fn is_overhead(event: &Event<'_, '_>) -> bool {
    OVERHEADS.contains(&event.name)
}

/// Whether XLA keeps it out of the JSON.
pub fn is_internal(event: &Event<'_, '_>) -> bool {
    let stage = ["Produce", "Consume", "InitializeInput"].iter().find_map(|action| event.name.strip_suffix(action));
    matches!(event.name, "MemoryAllocation" | "MemoryDeallocation")
        || stage.is_some_and(|stage| DATA_STAGES.contains(&stage))
}

/// The bytes in use. The file does not say how many the allocator holds, which is usually most of the GPU.
pub fn memory(event: &Event<'_, '_>) -> Option<MemorySample> {
    let device = event.text("allocator_name")?.strip_prefix("GPU_")?.strip_suffix("_bfc")?.parse().ok()?;
    Some(MemorySample { at: event.start_ns, device, bytes: event.number("bytes_allocated")?, allocated: None })
}

/// Its name and what it is.
pub fn describe<'a>(event: &Event<'a, '_>) -> (&'a str, Detail) {
    if let Some(frame) = event.name.strip_prefix('$') {
        return (frame, Detail::Range(Annotation { domain: Some(Annotation::PYTHON.into()), ..Annotation::default() }));
    }
    let function = event.name.split(" (CudaGraph:").next().unwrap_or_default();
    let action = ["cuda", "cu", "hip"].iter().find_map(|prefix| function.strip_prefix(prefix));
    if action.is_some_and(|action| action.starts_with(char::is_uppercase) && !action.contains([' ', ':'])) {
        (function, call_detail(function, gpu::bytes(event)))
    } else if event.stat("correlation_id").is_some() {
        (event.name, with_class(event, class_by_work(event)))
    } else if event.duration_ns == 0 {
        (event.name, Detail::Mark(Annotation::default()))
    } else if is_of_runtime(event.name) {
        (event.name, with_class(event, CallClass::Other))
    } else {
        (event.name, Detail::Range(Annotation::default()))
    }
}

/// Whether it is a function of XLA's own runtime. A dozen lie around each launch, and as ranges they would hide the
/// program's and be taken for its steps. tf.data's iterators are stages of the program.
fn is_of_runtime(name: &str) -> bool {
    let is_qualified = name.contains("::") && !name.starts_with("Iterator::");
    is_qualified || name.starts_with("PJRT_") || name.starts_with("ThenExecuteCallback")
}

/// XLA gives most calls the name of their kernel, or one such as `MemcpyD2H`.
fn class_by_work(event: &Event<'_, '_>) -> CallClass {
    match event.name {
        name if name.starts_with("Memcpy") || event.stat("memcpy_details").is_some() => CallClass::Memcpy,
        name if name.starts_with("Memset") => CallClass::Memset,
        "MemoryAlloc" => CallClass::Alloc,
        "MemoryFree" => CallClass::Free,
        "HostRegister" | "HostUnregister" => CallClass::Register,
        "Generic" => CallClass::Other,
        _ => CallClass::Launch,
    }
}

fn with_class(event: &Event<'_, '_>, class: CallClass) -> Detail {
    let mut detail = call_detail(event.name, gpu::bytes(event));
    if let Detail::Call(call) = &mut detail {
        call.class = class;
        if class == CallClass::Launch {
            call.kernel = Some(to_text(event.name.as_bytes()));
        }
    }
    detail
}
