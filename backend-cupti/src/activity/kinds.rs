//! Switches the kinds of activity records on and off.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use gputrace_core::{ActivityKind, Config, Error, GraphMode, KindSelection, Notice, Result, Sinks};

use crate::sharing::Hub;
use crate::sys::{self, Cupti, UnifiedMemoryConfig};

#[derive(Clone, Copy)]
pub struct KindsOn(u32);

impl KindsOn {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn has(self, kind: ActivityKind) -> bool {
        self.0 & bit(kind) != 0
    }
}

/// Launches read only the first field.
#[repr(C)]
pub struct Kinds {
    /// A bit for each kind that is on now.
    on: AtomicU32,
    serial_kernels: bool,
    expects_peers: AtomicBool,
    can_deadlock_on_stop: bool,
    may_have_context: AtomicBool,
    /// They are off for the tracer, but CUPTI still makes them.
    has_left_kernels_on: AtomicBool,
    /// One was created inside a window.
    has_timed_context: AtomicBool,
    has_graphs: AtomicBool,
    expects_decompression: AtomicBool,
    graph_mode: GraphMode,
    wanted: KindSelection,
    cupti: &'static Cupti,
    sinks: &'static Sinks,
}

impl Kinds {
    /// With `serial_kernels`, kernels get the kind of record under which they run one at a time.
    pub fn new(config: &Config, cupti: &'static Cupti, sinks: &'static Sinks, serial_kernels: bool) -> Self {
        Self {
            on: AtomicU32::new(0),
            serial_kernels,
            expects_peers: AtomicBool::new(false),
            can_deadlock_on_stop: !serial_kernels && cupti.can_deadlock_on_stop(),
            may_have_context: AtomicBool::new(false),
            has_left_kernels_on: AtomicBool::new(false),
            has_timed_context: AtomicBool::new(false),
            has_graphs: AtomicBool::new(false),
            expects_decompression: AtomicBool::new(false),
            graph_mode: config.graphs,
            wanted: config.kinds.clone(),
            cupti,
            sinks,
        }
    }

    #[inline]
    pub fn is_on(&self, kind: ActivityKind) -> bool {
        self.now_on().has(kind)
    }

    #[inline(always)]
    pub fn now_on(&self) -> KindsOn {
        KindsOn(self.on.load(Relaxed))
    }

    /// Whether for the tracer or for nobody.
    pub fn makes_kernel_records(&self) -> bool {
        self.is_on(ActivityKind::Kernel) || self.has_left_kernels_on.load(SeqCst)
    }

    /// Switches on every wanted kind that CUPTI takes before the driver has started.
    pub fn start(&self) {
        for &kind in &self.wanted.0 {
            if kind != ActivityKind::UnifiedMemory {
                self.report(self.switch(kind, true));
            }
        }
    }

    /// CUPTI takes this only once the driver has started.
    pub fn start_unified_memory(&self) {
        if !self.wanted.contains(ActivityKind::UnifiedMemory) {
            return;
        }
        let kinds = [
            sys::UNIFIED_TO_DEVICE,
            sys::UNIFIED_TO_HOST,
            sys::UNIFIED_BETWEEN_DEVICES,
            sys::UNIFIED_CPU_FAULT,
            sys::UNIFIED_GPU_FAULT,
        ];
        let mut counters =
            kinds.map(|kind| UnifiedMemoryConfig { scope: sys::UNIFIED_ALL_DEVICES, kind, device: 0, enable: 1 });
        // SAFETY: the array has that many entries.
        let status = unsafe { (self.cupti.configure_unified_memory)(counters.as_mut_ptr(), kinds.len() as u32) };
        let configured = self.cupti.check("trace unified memory", status);
        self.report(configured.and_then(|()| self.switch(ActivityKind::UnifiedMemory, true)));
    }

    /// For a driver that started without us. If it fails, the devices only lack their names.
    pub fn join_late(&self) {
        self.may_have_context.store(true, Relaxed);
        if let Some(dump) = self.cupti.enable_and_dump {
            // SAFETY: takes a number.
            unsafe { dump(sys::KIND_DEVICE) };
        }
    }

    /// As a window opens or closes, or the tracing ends. It tries every kind, and returns the first refusal.
    pub fn switch_wanted(&self, on: bool, is_final: bool) -> Result<()> {
        let mut outcome = Ok(());
        for &kind in &self.wanted.0 {
            // The memory in use is a sum of every change, and unified memory can be switched on only once.
            let stays = matches!(kind, ActivityKind::Memory | ActivityKind::UnifiedMemory) && !is_final;
            if self.is_on(kind) == on || stays {
                continue;
            }
            if kind == ActivityKind::Kernel && !on && self.can_deadlock_on_stop && self.may_have_context.load(Relaxed) {
                self.leave_kernels_on(is_final);
            } else {
                let switched = self.switch(kind, on);
                outcome = outcome.and(switched);
            }
        }
        outcome
    }

    fn leave_kernels_on(&self, is_final: bool) {
        self.has_left_kernels_on.store(true, SeqCst);
        self.on.fetch_and(!bit(ActivityKind::Kernel), SeqCst);
        if let Some(hub) = Hub::get() {
            hub.leave_on(sys::KIND_KERNEL);
        }
        if !is_final {
            self.sinks.notify(Notice::warning(Error::new(
                "the program stays about as slow as inside a window: this CUPTI can hang it when it stops timing kernels",
                "CUPTI 13.0 Update 1 and later do not.",
            )));
        }
    }

    /// Call when the process could reach another GPU's memory. The records of copies between GPUs wait for that:
    /// while they are on, launching a graph takes a sixth longer, though it copies nothing. A copy that comes sooner
    /// after all is a launch without work, and counts as lost.
    pub fn expect_peers(&self) {
        let was_expected = self.expects_peers.swap(true, SeqCst);
        // With the one in `switch`: if a window opens just now, at least one of us switches the records on.
        fence(SeqCst);
        if !was_expected && self.is_on(ActivityKind::PeerMemcpy) {
            self.report(self.switch(ActivityKind::PeerMemcpy, true));
        }
    }

    fn times_whole_graphs(&self) -> bool {
        self.graph_mode == GraphMode::Whole && self.wanted.contains(ActivityKind::Kernel)
    }

    /// While these records are on, a graph gets one and its nodes none. They stay on between windows, because CUPTI
    /// crashes if they are wanted of a graph that was instantiated without them.
    pub fn switch_whole_graphs(&self, on: bool) -> Result<()> {
        // Nodes would get the kernel records that are left on, and a loop of them can fault the GPU.
        let stays = !on && self.makes_kernel_records();
        if self.times_whole_graphs() && !stays { self.tell_cupti(sys::KIND_GRAPH, "graph", on) } else { Ok(()) }
    }

    /// The same switch, around the calls for one graph. Returns whether CUPTI took it.
    pub fn switch_one_whole_graph(&self, on: bool) -> bool {
        Hub::get().is_some_and(|hub| hub.switch_one_whole_graph(on))
    }

    /// Launches go on expecting their records, so what other threads launch meanwhile is counted as lost.
    pub fn pause_work(&self, is_paused: bool) {
        // The fault that this prevents is certain, and the deadlock is not.
        if is_paused && !self.is_on(ActivityKind::Kernel) && self.has_left_kernels_on.swap(false, SeqCst) {
            self.report(self.tell_cupti(sys::KIND_KERNEL, "kernel", false));
        }
        for kind in [ActivityKind::Kernel, ActivityKind::Memcpy, ActivityKind::Memset] {
            if self.is_on(kind)
                && let Some(cupti_kind) = self.cupti_kind(kind)
            {
                self.report(self.tell_cupti(cupti_kind, kind.name(), !is_paused));
            }
        }
    }

    /// Call before the program decompresses. Few do, so the records wait for that, and then stay on.
    pub fn expect_decompression(&self) {
        if self.is_on(ActivityKind::Memcpy) && !self.expects_decompression.swap(true, Relaxed) {
            self.report(self.tell_cupti(sys::KIND_DECOMPRESS, "decompression", true));
        }
    }

    pub fn context_created(&self) {
        self.may_have_context.store(true, Relaxed);
        if self.is_on(ActivityKind::Kernel) {
            self.has_timed_context.store(true, Relaxed);
        }
    }

    pub fn graph_instantiated(&self) {
        self.has_graphs.store(true, Relaxed);
    }

    /// In a context that was created while kernel records were on, graphs stay as slow after they are switched off, and
    /// so do later ones. Switching them on and off again ends that, but slows each launch, so it waits for a graph.
    pub fn restore_graph_speed(&self) -> Result<()> {
        if !self.is_on(ActivityKind::Kernel)
            && !self.can_deadlock_on_stop
            && self.has_graphs.load(Relaxed)
            && self.has_timed_context.swap(false, Relaxed)
            && let Some(kind) = self.cupti_kind(ActivityKind::Kernel)
        {
            self.tell_cupti(kind, "kernel", true)?;
            self.tell_cupti(kind, "kernel", false)?;
        }
        Ok(())
    }

    fn switch(&self, kind: ActivityKind, on: bool) -> Result<()> {
        let cupti_kind = self.cupti_kind(kind);
        // A launch expects a record only while one is sure to be made.
        self.on.fetch_and(!bit(kind), Relaxed);
        if let Some(cupti_kind) = cupti_kind {
            self.tell_cupti(cupti_kind, kind.name(), on)?;
        }
        if on {
            self.on.fetch_or(bit(kind), Relaxed);
        }
        // With the one in `expect_peers`.
        fence(SeqCst);
        if cupti_kind.is_none() && self.expects_peers.load(Relaxed) { self.switch(kind, on) } else { Ok(()) }
    }

    /// `None` for copies between GPUs, until they are expected.
    fn cupti_kind(&self, kind: ActivityKind) -> Option<u32> {
        Some(match kind {
            ActivityKind::Kernel if self.serial_kernels => sys::KIND_SERIAL_KERNEL,
            ActivityKind::Kernel => sys::KIND_KERNEL,
            ActivityKind::Memcpy => sys::KIND_MEMCPY,
            ActivityKind::PeerMemcpy if !self.expects_peers.load(Relaxed) => return None,
            ActivityKind::PeerMemcpy => sys::KIND_PEER_MEMCPY,
            ActivityKind::Memset => sys::KIND_MEMSET,
            ActivityKind::Memory => sys::KIND_MEMORY,
            ActivityKind::Overhead => sys::KIND_OVERHEAD,
            ActivityKind::UnifiedMemory => sys::KIND_UNIFIED_MEMORY,
            ActivityKind::Sync => sys::KIND_SYNC,
        })
    }

    fn tell_cupti(&self, cupti_kind: u32, name: &str, on: bool) -> Result<()> {
        let (switch, verb) =
            if on { (self.cupti.enable_kind, "make") } else { (self.cupti.disable_kind, "stop making") };
        // SAFETY: takes a number.
        self.cupti.check(&format!("{verb} {name} records"), unsafe { switch(cupti_kind) })
    }

    fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.sinks.notify(Notice::failure(error));
        }
    }
}

#[inline]
fn bit(kind: ActivityKind) -> u32 {
    1 << kind as u32
}
