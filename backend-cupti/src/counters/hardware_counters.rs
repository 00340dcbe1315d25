//! Chooses how counters are collected, and takes the callbacks that it needs for that.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gputrace_core::{Config, CorrelationId, CounterMode, LaunchChooser, Layer, Level, Library, Sinks};
use gputrace_cuda_driver::driver::Driver;

use super::api::{Api, refused};
use super::join::{self, CounterJoin};
use super::over_time::OverTime;
use super::per_kernel::{PerKernel, Ticket};
use super::sys::MODULE_UNLOADING;
use crate::activity::{Flusher, Kinds};
use crate::subscription::{Call, CallSpec};
use crate::sys::{CONTEXT_CREATED, CONTEXT_DESTROYED, Cupti, MODULE_LOADED, ResourceData};

const CUPTI_12_8: u32 = 26;

pub struct HardwareCounters {
    method: Method,
    /// Set only for PC sampling.
    pc_sampling: Option<&'static Api>,
    level: AtomicU8,
}

enum Method {
    PerKernel(Box<PerKernel>),
    OverTime(Box<OverTime>),
}

/// The outermost wanted call that a thread is in. CUPTI may make others inside it, to replay a kernel.
#[derive(Clone, Copy)]
struct OuterCall {
    depth: u32,
    is_recorded: bool,
    ticket: Option<Ticket>,
}

thread_local! {
    static OUTER_CALL: Cell<OuterCall> = const { Cell::new(OuterCall { depth: 0, is_recorded: false, ticket: None }) };
}

impl HardwareCounters {
    /// Makes no CUDA call. If kernels are to be measured, their records must go through the join.
    pub fn new(
        config: &Config,
        library: &Library,
        cupti: &'static Cupti,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
        flusher: &'static Flusher,
    ) -> Option<(Self, Option<CounterJoin>)> {
        let mode = config.counters.clone()?;
        let refuse = |error| sinks.notify(refused(&mode, None, error));
        let api = Api::open(library).map_err(refuse).ok();
        let pc_sampling = if matches!(mode, CounterMode::Stalls { .. }) { api } else { None };
        let level = AtomicU8::new(Level::Full as u8);
        if matches!(mode, CounterMode::Sampled { .. }) {
            let method = Method::OverTime(Box::new(OverTime::new(api, mode, cupti, driver, sinks)));
            return Some((Self { method, pc_sampling, level }, None));
        }
        let api = api?;
        let chooser = LaunchChooser::new(&config.chosen).map_err(refuse).ok()?;
        let (results, join) = join::channel(sinks.collector.clone());
        let method = Method::PerKernel(Box::new(PerKernel::new(api, mode, chooser, results, driver, sinks, flusher)));
        Some((Self { method, pc_sampling, level }, Some(join)))
    }

    /// The calls that must go through [`Self::observe`], at every level.
    pub fn wants(&self, spec: &CallSpec) -> bool {
        spec.layer == Layer::Driver
            && match self.method {
                Method::PerKernel(_) => PerKernel::wants(spec),
                Method::OverTime(_) => spec.class.enqueues(),
            }
    }

    /// The resource callbacks that it needs beyond the usual ones. Modules hold the source lines of PC samples.
    pub fn resource_callbacks(&self) -> &'static [u32] {
        if self.pc_sampling.is_some() { &[MODULE_UNLOADING] } else { &[] }
    }

    /// Before 12.8 update 1, which has the same number as 12.8, PC sampling gets no samples beside the records of
    /// concurrent kernels. Serial records have no times for the kernels of a graph.
    pub fn needs_serial_records(&self) -> bool {
        self.pc_sampling.is_some_and(|api| api.version() <= CUPTI_12_8)
    }

    /// Counters are collected only at [`Level::Full`].
    pub fn set_level(&self, level: Level) {
        self.level.store(level as u8, Relaxed);
        if let Method::OverTime(over_time) = &self.method {
            over_time.switch(level == Level::Full);
        }
    }

    /// `record` puts the entry or the exit in the trace. The call's slice covers all the time that measuring takes.
    pub fn observe(
        &'static self,
        call: Call<'_>,
        kinds: &Kinds,
        correlation: impl FnOnce() -> CorrelationId,
        record: impl FnOnce(),
    ) {
        let mut outer = OUTER_CALL.get();
        if call.is_entry() {
            outer.depth += 1;
            if outer.depth == 1 {
                outer.is_recorded = call.spec().recorded && self.level.load(Relaxed) > Level::Off as u8;
                if outer.is_recorded {
                    record();
                }
                let is_on = self.level.load(Relaxed) == Level::Full as u8;
                match &self.method {
                    Method::PerKernel(per_kernel) => outer.ticket = per_kernel.enter(call, correlation(), is_on, kinds),
                    Method::OverTime(over_time) if is_on => over_time.before_work(),
                    Method::OverTime(_) => {}
                }
            }
        } else {
            outer.depth = outer.depth.saturating_sub(1);
            if outer.depth == 0 {
                if let Some(ticket) = outer.ticket.take()
                    && let Method::PerKernel(per_kernel) = &self.method
                {
                    per_kernel.exit(call, correlation(), ticket);
                }
                if std::mem::take(&mut outer.is_recorded) {
                    record();
                }
            }
        }
        OUTER_CALL.set(outer);
    }

    /// # Safety
    /// `data` is what CUPTI passed for the resource callback `id`.
    pub unsafe fn resource_changed(&self, id: u32, data: &ResourceData) {
        match (&self.method, id) {
            (Method::OverTime(over_time), CONTEXT_CREATED) => over_time.context_created(data.context),
            (Method::PerKernel(per_kernel), CONTEXT_DESTROYED) => per_kernel.context_destroyed(data.context),
            (Method::PerKernel(per_kernel), MODULE_LOADED | MODULE_UNLOADING) if self.pc_sampling.is_some() => {
                // SAFETY: by the caller's promise.
                match unsafe { data.cubin() } {
                    Some(cubin) if id == MODULE_LOADED => per_kernel.module_loaded(cubin),
                    Some(cubin) => per_kernel.module_unloading(cubin),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// Lets go of the GPUs' counters.
    pub fn stop(&self, deadline: Instant) {
        self.level.fetch_min(Level::Launches as u8, Relaxed);
        match &self.method {
            Method::PerKernel(per_kernel) => per_kernel.finish(),
            Method::OverTime(over_time) => over_time.finish(deadline),
        }
    }
}
