//! What the writer keeps about launches whose work has not all been seen. The verdict "complete" comes from here.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{
    Args, Awaited, Call, Collective, CorrelationId, Detail, ExpectedOps, Launch, LaunchTable, LossReason, OpKind,
    Queue, Slice, Stack, Text, ThreadId, Timestamp,
};

use super::origins::Origins;
use super::output::Output;
use super::progress::Progress;
use super::projection::Scope;
use super::stale_names::StaleNames;

const MAX_LAUNCHES: usize = 1 << 18;
const MAX_UNTIMED_NAMED: usize = 1 << 16;
const SWEEP_PERIOD_NS: u64 = 1_000_000_000;
/// For how many sweeps a launch that may have more work is kept after its last, or with none so far.
const SWEEPS_AFTER_WORK: u8 = 2;
const SWEEPS_WITHOUT_WORK: u8 = 30;

/// Where and when a launch was made.
struct Site {
    at: Timestamp,
    /// The kernel's, if the call gave it, and otherwise the call's.
    name: Text,
    names_kernel: bool,
    queue: Option<Queue>,
    thread: ThreadId,
    scope: Option<Rc<Scope>>,
    has_arrow: Cell<bool>,
    /// Its collective's, which come just after the call's entry.
    args: OnceCell<Args>,
    /// These two say where in the program it was made.
    stack: OnceCell<Arc<Stack>>,
    origin: OnceCell<Args>,
}

impl Site {
    #[inline]
    fn retire(self, out: &mut Output) {
        if let Some(scope) = self.scope {
            Scope::release(scope, out);
        }
    }
}

fn awaited(correlation: CorrelationId, launch: &Launch<Site>) -> Awaited {
    let site = &launch.value;
    Awaited {
        correlation,
        name: site.name.clone(),
        queue: site.queue,
        thread: site.thread,
        launched: site.at,
        range: site.scope.as_deref().and_then(Scope::innermost),
        ops: launch.missing(),
        args: site.args.get().cloned().unwrap_or_default(),
    }
}

#[derive(Default)]
pub struct Launches {
    table: LaunchTable<Site>,
    /// Records already counted as lost, which must not count again as their launches go unanswered.
    already_lost: u64,
    untimed: Vec<Awaited>,
    /// Those of the launches that were taken over from another writer.
    ranges: HashMap<CorrelationId, Text>,
    last_sweep: Timestamp,
    pub stale_names: StaleNames,
    pub origins: Origins,
}

impl Launches {
    #[inline]
    pub fn enter(&mut self, thread: ThreadId, slice: &Slice, call: &Call, scope: Option<Rc<Scope>>, out: &mut Output) {
        if self.table.count() >= MAX_LAUNCHES {
            self.evict_oldest(out);
        }
        let site = self.table.enter(call.correlation, || Site {
            at: slice.start,
            name: call.kernel.as_ref().unwrap_or(&slice.name).clone(),
            names_kernel: call.kernel.is_some(),
            queue: None,
            thread,
            scope,
            has_arrow: false.into(),
            args: OnceCell::new(),
            stack: OnceCell::new(),
            origin: OnceCell::new(),
        });
        site.queue = call.queue.or(site.queue);
        if !site.has_arrow.get() {
            site.at = slice.start;
        }
    }

    /// A launch passes its collective and its origin on to its work.
    #[inline]
    pub fn describe(&mut self, correlation: CorrelationId, args: &Args) {
        if !args.is_empty()
            && let Some(launch) = self.table.get(correlation)
        {
            let _ = launch.value.origin.set(args.clone());
            if Collective::is_in(args) {
                let _ = launch.value.args.set(args.clone());
            }
        }
    }

    #[inline]
    pub fn set_stack(&mut self, correlation: CorrelationId, stack: Option<&Arc<Stack>>) {
        if let Some((launch, stack)) = self.table.get(correlation).zip(stack) {
            let _ = launch.value.stack.set(stack.clone());
        }
    }

    /// Returns whether the arrow starts at this call.
    #[inline]
    pub fn exit(&mut self, correlation: CorrelationId, ops: ExpectedOps, out: &mut Output) -> bool {
        let takes_arrow = |site: &mut Site| {
            if ops.unsampled().is_some() {
                if let Some(scope) = &site.scope {
                    scope.has_unsampled_work.set(true);
                }
                return false;
            }
            ops != ExpectedOps::NONE && !site.has_arrow.replace(true)
        };
        self.table.exit(correlation, ops, takes_arrow, |site| site.retire(out)).unwrap_or(false)
    }

    /// Returns whether the arrow starts at a call that will not be seen to return, because its work has come.
    pub fn leave_open(&mut self, correlation: CorrelationId) -> bool {
        self.table.get(correlation).is_some_and(|launch| launch.seen() > 0 && !launch.value.has_arrow.replace(true))
    }

    /// For a call that returned under another writer.
    pub fn set_has_arrow(&mut self, correlation: CorrelationId) {
        if let Some(launch) = self.table.get(correlation) {
            launch.value.has_arrow.set(true);
        }
    }

    #[inline]
    pub fn launched_at(&self, op: &Slice) -> Option<Timestamp> {
        let Detail::Op(op) = &op.detail else { return None };
        self.table.get(op.correlation).map(|launch| launch.value.at)
    }

    /// Counts an operation against its launch, and gives the first one the arrow. Returns whether there was a launch.
    #[inline]
    pub fn join(&mut self, slice: &mut Slice, out: &mut Output) -> bool {
        let Detail::Op(op) = &slice.detail else { return false };
        let correlation = op.correlation;
        let is_lone_kernel = matches!(op.kind, OpKind::Kernel(_)) && op.graph.is_none();
        let is_lone = op.graph.is_none();
        let is_replay = op.kind == OpKind::Graph;
        let visit = |launch: &Launch<Site>| {
            let site = &launch.value;
            let is_first = launch.seen() == 1;
            if let Detail::Op(op) = &mut slice.detail {
                op.arrow = is_first;
            }
            if is_lone_kernel {
                let is_named = is_first && site.names_kernel;
                self.stale_names.correct(&mut slice.name, site.at, is_named.then_some(&site.name));
            }
            if is_lone_kernel || is_replay {
                for (name, value) in
                    site.args.get().into_iter().flat_map(Args::iter).filter(|(name, _)| Collective::is_arg(name))
                {
                    slice.args.set(name.clone(), value.clone());
                }
            }
            if is_lone {
                self.origins.describe(slice, site.stack.get(), site.origin.get());
            }
            match (slice.end, slice.track.queue(), &site.scope) {
                (Some(end), Some(queue), Some(scope)) => scope.cover(queue, slice.start, end),
                (None, queue, _) if self.untimed.len() < MAX_UNTIMED_NAMED => {
                    let name = slice.name.clone();
                    self.untimed.push(Awaited {
                        name,
                        args: slice.args.clone(),
                        queue,
                        ops: 1,
                        ..awaited(correlation, launch)
                    });
                }
                _ => {}
            }
        };
        let has_launch = self.table.join(correlation, visit, |site| site.retire(out)).is_some();
        if is_lone_kernel && !has_launch {
            self.stale_names.correct(&mut slice.name, slice.start, None);
        }
        has_launch
    }

    pub fn take_over(&mut self, work: Awaited) {
        let Awaited { correlation, name, queue, thread, launched, range, ops, args } = work;
        let site = Site {
            at: launched,
            name,
            names_kernel: false,
            queue,
            thread,
            scope: None,
            has_arrow: true.into(),
            args: args.into(),
            stack: OnceCell::new(),
            origin: OnceCell::new(),
        };
        self.table.add_call(correlation, ExpectedOps::Exactly(ops), site);
        if let Some(range) = range {
            self.ranges.insert(correlation, range);
        }
    }

    /// The launches that have returned and still lack work.
    pub fn hand_over(&self) -> Vec<Awaited> {
        let lacking = self.table.iter().filter(|(_, launch)| launch.has_returned() && launch.missing() > 0);
        lacking.map(|(correlation, launch)| awaited(correlation, launch)).collect()
    }

    /// For each unfinished launch: its stream, its time, and since when that stream has stood still.
    pub fn waiting(&self, progress: &Progress) -> impl Iterator<Item = (Option<Queue>, Timestamp, Timestamp)> {
        let unfinished = self.table.iter().filter(|(_, launch)| launch.is_unfinished());
        unfinished.filter_map(|(id, launch)| {
            let Site { at, queue, .. } = launch.value;
            Some((queue, at, progress.waits_since(queue, id, at)?))
        })
    }

    pub fn oldest_unanswered(&self) -> Option<Timestamp> {
        self.table.iter().filter(|(_, launch)| launch.is_unfinished()).map(|(_, launch)| launch.value.at).min()
    }

    /// How many operations of this call have come, if any have.
    pub fn work_seen(&self, slice: &Slice) -> Option<(CorrelationId, u32)> {
        let Detail::Call(call) = &slice.detail else { return None };
        let seen = self.table.get(call.correlation)?.seen();
        (seen > 0).then_some((call.correlation, seen))
    }

    pub fn set_seen(&mut self, correlation: CorrelationId, count: u32) {
        self.table.set_seen(correlation, count);
    }

    pub fn add_lost_records(&mut self, count: u64) {
        self.already_lost = self.already_lost.saturating_add(count);
    }

    pub fn missing(&self) -> u64 {
        self.table.iter().map(|(_, launch)| u64::from(launch.missing())).sum()
    }

    pub fn awaits_work(&self) -> bool {
        self.missing() > self.already_lost
    }

    pub fn has_open_call(&self) -> bool {
        self.table.iter().any(|(_, launch)| !launch.has_returned())
    }

    /// Retires the launches that might have had more work, and have had none for a while.
    pub fn sweep(&mut self, now: Timestamp, out: &mut Output) {
        if now.since(self.last_sweep) >= SWEEP_PERIOD_NS {
            self.last_sweep = now;
            self.table.sweep(SWEEPS_AFTER_WORK, SWEEPS_WITHOUT_WORK, |site| site.retire(out));
        }
    }

    /// Counts all that never came, and returns it with all that came without times.
    pub fn finish(&mut self, out: &mut Output) -> Vec<Awaited> {
        let mut unfinished = std::mem::take(&mut self.untimed);
        for (correlation, launch) in std::mem::take(&mut self.table).remove_where(|_| true) {
            if launch.is_unfinished() {
                let work = awaited(correlation, &launch);
                unfinished.push(Awaited { range: self.ranges.remove(&correlation).or(work.range), ..work });
            }
            self.give_up(launch, LossReason::Unreported, out);
        }
        // They were counted in this trace, and must not hide the next one's losses.
        self.already_lost = 0;
        unfinished
    }

    #[cold]
    fn evict_oldest(&mut self, out: &mut Output) {
        // Those that already have their work cost nothing to forget.
        for (_, launch) in self.table.remove_where(Launch::is_satisfied) {
            launch.value.retire(out);
        }
        if self.table.count() < MAX_LAUNCHES * 3 / 4 {
            return;
        }
        let mut times: Vec<_> = self.table.iter().map(|(_, launch)| launch.value.at).collect();
        let newest_evicted = *times.select_nth_unstable(MAX_LAUNCHES / 4).1;
        for (_, launch) in self.table.remove_where(|launch| launch.value.at <= newest_evicted) {
            self.give_up(launch, LossReason::LaunchEvicted, out);
        }
    }

    fn give_up(&mut self, launch: Launch<Site>, reason: LossReason, out: &mut Output) {
        let missing = u64::from(launch.missing());
        let counted = self.already_lost.min(missing);
        self.already_lost -= counted;
        out.lose(reason, missing - counted);
        launch.value.retire(out);
    }
}
