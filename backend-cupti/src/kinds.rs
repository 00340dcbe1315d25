//! Switches the kinds of activity records on and off.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use gputrace_core::{ActivityKind, GraphMode, Result};

use crate::metrics::Metrics;
use crate::sys;
use crate::tracer::Shared;

impl Shared {
    #[inline]
    pub fn times(&self, kind: ActivityKind) -> bool {
        self.timed.load(Relaxed) & 1 << kind as u32 != 0
    }

    pub fn switch_kind(&self, kind: ActivityKind, on: bool) -> Result<()> {
        let cupti_kind = self.cupti_kind(kind);
        // A launch expects a record only while one is sure to be made.
        self.timed.fetch_and(!(1 << kind as u32), Relaxed);
        cupti_kind.map_or(Ok(()), |cupti_kind| self.switch(cupti_kind, kind.name(), on))?;
        self.timed.fetch_or(u32::from(on) << kind as u32, Relaxed);
        // With the one in `peers::expect`.
        fence(SeqCst);
        if cupti_kind.is_none() && self.expects_peers.load(Relaxed) { self.switch_kind(kind, on) } else { Ok(()) }
    }

    /// While these records are on, a graph gets one and its nodes none. They stay on between windows, because CUPTI
    /// crashes if they are wanted of a graph that was instantiated without them.
    pub fn switch_whole_graphs(&self, on: bool) -> Result<()> {
        if self.times_whole_graphs() { self.switch(sys::KIND_GRAPH, "graph", on) } else { Ok(()) }
    }

    /// In a context that was created while kernel records were on, graphs stay as slow after they are switched off, and
    /// so do later ones. Switching them on and off again ends that, but slows each launch, so it waits for a graph.
    pub fn free_graphs(&self) -> Result<()> {
        if !self.times(ActivityKind::Kernel)
            && self.has_graphs.load(Relaxed)
            && self.has_timed_context.swap(false, Relaxed)
            && let Some(kind) = self.cupti_kind(ActivityKind::Kernel)
        {
            self.switch(kind, "kernel", true)?;
            self.switch(kind, "kernel", false)?;
        }
        Ok(())
    }

    pub fn times_whole_graphs(&self) -> bool {
        self.graph_mode == GraphMode::Whole && self.wanted.contains(ActivityKind::Kernel)
    }

    fn cupti_kind(&self, kind: ActivityKind) -> Option<u32> {
        Some(match kind {
            ActivityKind::Kernel if self.metrics.as_ref().is_some_and(Metrics::needs_serial_records) => {
                sys::KIND_SERIAL_KERNEL
            }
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

    fn switch(&self, cupti_kind: u32, name: &str, on: bool) -> Result<()> {
        let (switch, verb) =
            if on { (self.cupti.enable_kind, "make") } else { (self.cupti.disable_kind, "stop making") };
        // SAFETY: takes a number.
        self.cupti.check(&format!("{verb} {name} records"), unsafe { switch(cupti_kind) })
    }
}
