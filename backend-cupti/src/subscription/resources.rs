//! Keeps the live contexts, and puts contexts, streams and graphs in the trace as they come and go.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_core::{HostEvent, Sinks};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::lock;

use super::thread::unobserved;
use crate::sys::{self, Cupti, Handle, ResourceData};

pub struct Resources {
    cupti: &'static Cupti,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    is_recording: AtomicBool,
    contexts: Mutex<Vec<usize>>,
}

impl Resources {
    pub fn new(cupti: &'static Cupti, driver: Option<&'static Driver>, sinks: &'static Sinks) -> Self {
        Self { cupti, driver, sinks, is_recording: AtomicBool::new(false), contexts: Mutex::default() }
    }

    pub fn set_recording(&self, on: bool) {
        self.is_recording.store(on, Relaxed);
    }

    /// Returns how many there are now.
    pub fn add_context(&self, context: Handle) -> usize {
        let mut contexts = lock(&self.contexts);
        contexts.push(context as usize);
        contexts.len()
    }

    pub fn remove_context(&self, context: Handle) {
        lock(&self.contexts).retain(|&known| known != context as usize);
    }

    /// Only on the writer's thread. A faulted device fails here, and its work is then counted as untimed.
    pub fn synchronize_contexts(&self) {
        let Some(driver) = self.driver else { return };
        let contexts = lock(&self.contexts).clone();
        for context in contexts {
            unobserved(|| driver.with_context(context as Handle, || _ = driver.synchronize_context()));
        }
    }

    /// # Safety
    /// `data` is what CUPTI passed for the resource callback `id`.
    pub unsafe fn record(&self, id: u32, data: &ResourceData) {
        if !self.is_recording.load(Relaxed) {
            return;
        }
        let context_id = || self.cupti.id_of_context(data.context);
        let stream_id = || self.cupti.stream_number(data.context, data.stream, false);
        // SAFETY: only graph callbacks come here to read the descriptor.
        let graph_id = || self.cupti.id_of_exec(unsafe { data.descriptor.as_ref() }?.exec as usize);
        let (name, number) = match id {
            sys::CONTEXT_CREATED => ("context created", context_id()),
            sys::CONTEXT_DESTROYED => ("context destroyed", context_id()),
            sys::STREAM_CREATED => ("stream created", stream_id()),
            sys::STREAM_DESTROYED => ("stream destroyed", stream_id()),
            sys::GRAPH_EXEC_CREATED => ("graph instantiated", graph_id()),
            sys::GRAPH_EXEC_DESTROYED => ("graph destroyed", graph_id()),
            _ => return,
        };
        self.sinks.record_here(HostEvent::Resource { name: name.as_bytes(), id: number.unwrap_or(0).into() });
    }
}
