//! Idle time by stack, for a flame graph.

use gputrace_core::{HostKind, Text, ThreadState};

use super::causes::Cause;
use super::idle;
use crate::Trace;
use crate::timeline::{HostSite, ProcessTimeline};

/// A part of the steady state's idle time.
pub struct IdleStack {
    /// Outermost first. Empty where the host was not sampled.
    pub path: Vec<Text>,
    pub cause: Cause,
    pub ns: u64,
}

impl Trace {
    pub fn idle_stacks(&self) -> Vec<IdleStack> {
        let mut stacks = Vec::new();
        for process in &self.processes {
            let timeline = &process.timeline;
            for ((cause, site), ns) in idle::shares(process) {
                let path = site.map(|id| path(timeline, timeline.host.site(id))).unwrap_or_default();
                stacks.push(IdleStack { path, cause: cause.resolve(timeline), ns });
            }
        }
        stacks
    }
}

/// Its frames, and then its state unless it ran.
fn path(timeline: &ProcessTimeline, site: &HostSite) -> Vec<Text> {
    let mut path = Vec::new();
    for frame in timeline.stacks.stack(site.stack).iter().flat_map(|stack| &stack.frames) {
        path.push(frame.line().map_or(frame.function.clone(), |line| format!("{} ({line})", frame.function).into()));
    }
    let text = |name| timeline.names.text(name);
    match (site.state, site.function, site.line) {
        (ThreadState::Running | ThreadState::Unknown, ..) => {}
        (_, Some(holder), Some(line)) if site.kind == HostKind::Gil => {
            path.push(format!("[{}]", describe(site.state)).into());
            path.push(format!("[held by {} ({})]", text(holder), text(line)).into());
        }
        (state, ..) => path.push(format!("[{}]", describe(state)).into()),
    }
    path
}

fn describe(state: ThreadState) -> &'static str {
    match state {
        ThreadState::WaitingForCpu => "waiting for a processor",
        ThreadState::WaitingForGil => "waiting for the GIL",
        ThreadState::Collecting => "garbage collection",
        ThreadState::Io => "waiting for I/O",
        other => other.name(),
    }
}
