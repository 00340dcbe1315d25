//! NVTX's functions, as the program's threads call them.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gputrace_core::{HostEvent, RangeId, Sinks, ThreadId, to_text};
use gputrace_frameworks::xla;
use gputrace_process::guest::{self, ProcessLocal};

use crate::annotation::{self, Annotation, NO_DEPTH};
use crate::handles::{self, Registered};
use crate::style;
use crate::text::{Message, ResourceAttributes};

const RESOURCE_NATIVE_THREAD: u32 = 1 << 16 | 3;
const RESOURCE_DRIVER_STREAM: u32 = 4 << 16 | 3;
const RESOURCE_RUNTIME_STREAM: u32 = 5 << 16 | 1;

/// All that NVTX needs of a backend: the number that a stream, given by its handle, has in the trace. It is called on
/// the program's threads, also before the backend has started. A stream with no number gets no name.
pub type StreamNumber = fn(stream: usize) -> Option<u32>;

struct Binding {
    sinks: Sinks,
    stream_number: StreamNumber,
}

static BINDING: ProcessLocal<Binding> = ProcessLocal::empty();
/// A forked child still finds this one.
static FIRST_BINDING: OnceLock<&Binding> = OnceLock::new();
static DECLINES_XLA: AtomicBool = AtomicBool::new(false);

/// Has XLA make no ranges, as when it finds no tool. Otherwise it makes one for each node of a graph at every replay,
/// and keeps those names from its own profiler.
pub fn decline_xla() {
    DECLINES_XLA.store(true, Relaxed);
}

/// Sends this process's ranges to `sinks`. Only the first call in a process counts.
pub fn bind(sinks: &Sinks, stream_number: StreamNumber) {
    let _ = FIRST_BINDING.set(BINDING.get_or_set(|| Binding { sinks: sinks.clone(), stream_number }));
}

#[inline]
fn binding() -> Option<&'static Binding> {
    BINDING.get().or_else(bind_forked_child)
}

/// A worker that makes ranges may never start CUDA, and inherits tables that are already filled.
#[cold]
fn bind_forked_child() -> Option<&'static Binding> {
    let parents = FIRST_BINDING.get()?;
    bind((parents.sinks.for_forked_child)()?, parents.stream_number);
    BINDING.get()
}

/// Runs `record`, unless nothing is being recorded.
#[inline]
pub fn with_sinks<T: Copy>(fallback: T, record: impl FnOnce(&Sinks) -> T) -> T {
    guest::entry(fallback, || binding().map_or(fallback, |binding| record(&binding.sinks)))
}

#[inline]
fn with_annotation<T: Copy>(
    fallback: T,
    domain: Option<&Registered>,
    message: impl Message,
    record: impl FnOnce(&Sinks, &Annotation<'_>) -> T,
) -> T {
    // SAFETY: the message is as the program passed it to NVTX.
    with_sinks(fallback, |sinks| record(sinks, &unsafe { Annotation::of_message(domain, message) }))
}

pub extern "C" fn domain_push<M: Message>(domain: Option<&Registered>, message: M) -> i32 {
    with_annotation(NO_DEPTH, domain, message, |sinks, annotation| annotation.push(sinks))
}

pub extern "C" fn domain_pop(domain: Option<&Registered>) -> i32 {
    with_sinks(NO_DEPTH, |sinks| annotation::pop(sinks, domain, &[]))
}

pub extern "C" fn domain_start<M: Message>(domain: Option<&Registered>, message: M) -> u64 {
    with_annotation(0, domain, message, |sinks, annotation| annotation.start(sinks, sinks.clock.now()).0)
}

pub extern "C" fn domain_end(_: Option<&Registered>, id: u64) {
    end(id);
}

pub extern "C" fn domain_mark<M: Message>(domain: Option<&Registered>, message: M) {
    with_annotation((), domain, message, |sinks, annotation| annotation.mark(sinks, sinks.clock.now()));
}

pub extern "C" fn domain_name_category<M: Message>(domain: Option<&Registered>, category: u32, name: M) {
    // SAFETY: the name is as the program passed it to NVTX.
    guest::entry((), || style::name_category(handles::key(domain), category, to_text(&unsafe { name.contents() }.0)));
}

pub extern "C" fn name_category<M: Message>(category: u32, name: M) {
    domain_name_category(None, category, name);
}

pub extern "C" fn push<M: Message>(message: M) -> i32 {
    domain_push(None, message)
}

pub extern "C" fn start<M: Message>(message: M) -> u64 {
    domain_start(None, message)
}

pub extern "C" fn end(id: u64) {
    with_sinks((), |sinks| annotation::end(sinks, sinks.clock.now(), RangeId(id), &[]));
}

pub extern "C" fn mark<M: Message>(message: M) {
    domain_mark(None, message);
}

pub extern "C" fn name_thread<M: Message>(thread: u32, name: M) {
    with_annotation((), None, name, |sinks, Annotation { name, .. }| {
        // Programs pass either the kernel's id or, cut to 32 bits, their own pthread_t.
        // SAFETY: pthread_self cannot fail.
        let is_self = thread == unsafe { libc::pthread_self() } as u32;
        let thread = if is_self { ThreadId::current() } else { ThreadId(thread) };
        sinks.record_here(HostEvent::NameThread { thread, name });
    });
}

pub extern "C" fn name_stream<M: Message>(stream: usize, name: M) {
    with_annotation((), None, name, |sinks, Annotation { name, .. }| {
        if let Some(stream) = binding().and_then(|binding| (binding.stream_number)(stream)) {
            sinks.record_here(HostEvent::NameStream { stream, name });
        }
    });
}

pub extern "C" fn name_resource(_: Option<&Registered>, resource: Option<&ResourceAttributes>) -> *mut c_void {
    if let Some(resource) = resource {
        let name = std::ptr::from_ref(resource);
        match resource.kind {
            RESOURCE_DRIVER_STREAM | RESOURCE_RUNTIME_STREAM => name_stream(resource.identifier as usize, name),
            RESOURCE_NATIVE_THREAD => name_thread(resource.identifier as u32, name),
            _ => {}
        }
    }
    std::ptr::null_mut()
}

/// Makes the handle of a domain or of a registered string. It works in a forked child that records nothing yet.
fn register<M: Message>(text: M) -> Option<&'static Registered> {
    // SAFETY: the text is as the program passed it to NVTX.
    guest::entry(None, || Some(handles::register(&unsafe { text.contents() }.0)))
}

pub extern "C" fn create_domain<M: Message>(name: M) -> Option<&'static Registered> {
    register(name).filter(|domain| !(domain.text() == xla::DOMAIN && DECLINES_XLA.load(Relaxed)))
}

pub extern "C" fn register_string<M: Message>(_: Option<&Registered>, text: M) -> Option<&'static Registered> {
    register(text)
}
