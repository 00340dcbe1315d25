//! Why a rank was late: what it did more of than a peer, between the same two collectives.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::Text;
use serde::Serialize;

use crate::host_activity::HostActivity;
use crate::job::{Part, Straggler};
use crate::report::cause_key::CauseKey;
use crate::report::causes::{Cause, CauseKind};
use crate::timeline::{NameId, OpClass};
use crate::trace::{ProcessTrace, Trace};
use crate::{sorting, stats};

/// A reason that explains less than this part of the lateness is left out.
const LEAST_PART: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LatenessKind {
    /// Its GPU stood idle for longer.
    Host,
    /// The same kernels and copies, of the same size, took longer.
    SlowerKernels,
    /// It launched more of them, or larger ones.
    MoreWork,
}

#[derive(Clone, Debug, Serialize)]
pub struct Lateness {
    pub kind: LatenessKind,
    pub ns: u64,
    /// For host time: what it did most more of.
    pub cause: Option<Cause>,
    /// Otherwise: the kernel or the copy that adds the most.
    pub kernel: Option<Text>,
}

/// How one rank spent the time.
#[derive(Default)]
struct Profile {
    idle_ns: u64,
    /// The part of that before the next work was launched.
    starved_ns: u64,
    has_launches: bool,
    /// What the host did while the GPU stood idle.
    causes: BTreeMap<Cause, u64>,
    /// By name: the time, and the size in blocks.
    work: BTreeMap<Text, (u64, f64)>,
}

/// The largest first.
pub fn explain(trace: &Trace, straggler: &Straggler) -> Vec<Lateness> {
    let own = Profile::new(trace, straggler.index, straggler.calls[0]);
    let peers = Profile::new(trace, straggler.peer, straggler.calls[1]);
    let (Some(own), Some(peers)) = (own, peers) else { return Vec::new() };
    let mut slower = Vec::new();
    let mut more = Vec::new();
    for name in own.work.keys().chain(peers.work.keys().filter(|name| !own.work.contains_key(*name))) {
        let [(ns, size), (usual_ns, usual_size)] =
            [&own, &peers].map(|one| one.work.get(name).copied().unwrap_or_default());
        let extra_ns = ns as f64 - usual_ns as f64;
        let by_size_ns = if usual_size > 0.0 { usual_ns as f64 * (size / usual_size - 1.0) } else { extra_ns };
        // Time seldom grows just as the size does, so a size that explains half of the growth explains all.
        let by_size_ns = if by_size_ns / extra_ns >= 0.5 { extra_ns } else { by_size_ns.clamp(0.0, extra_ns.max(0.0)) };
        more.push((by_size_ns, name));
        slower.push((extra_ns - by_size_ns, name));
    }
    let of_kernels = |kind, parts: Vec<(f64, &Text)>| Lateness {
        kind,
        ns: parts.iter().map(|(ns, _)| ns).sum::<f64>() as u64,
        cause: None,
        kernel: parts.iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| (*name).clone()),
    };
    let mut reasons = vec![of_kernels(LatenessKind::SlowerKernels, slower), of_kernels(LatenessKind::MoreWork, more)];
    // A file may have been cut down to its collectives, and then the time between them is not idle.
    if !own.work.is_empty() || own.has_launches {
        // The peer's GPU may have idled too, with its work queued.
        let ns = own.idle_ns.saturating_sub(peers.idle_ns).max(own.starved_ns.saturating_sub(peers.starved_ns));
        let cause = host_cause(own.causes, peers.causes);
        reasons.push(Lateness { kind: LatenessKind::Host, ns, cause, kernel: None });
    }
    sorting::by_key(&mut reasons, |reason| Reverse(reason.ns));
    let mut unexplained_ns = straggler.late_ns;
    for reason in &mut reasons {
        reason.ns = reason.ns.min(unexplained_ns);
        unexplained_ns -= reason.ns;
    }
    reasons.retain(|reason| reason.ns > straggler.late_ns / LEAST_PART);
    reasons
}

fn host_cause(own: BTreeMap<Cause, u64>, peers: BTreeMap<Cause, u64>) -> Option<Cause> {
    let mut usual = BTreeMap::<Cause, u64>::new();
    for (cause, ns) in peers {
        // What samples add to a cause may differ from rank to rank.
        stats::add(usual.entry(cause.comparable()).or_default(), ns);
    }
    let usual_ns = |cause: &Cause| usual.get(&cause.clone().comparable()).copied().unwrap_or(0);
    let extra = own.into_iter().map(|(cause, ns)| (ns.saturating_sub(usual_ns(&cause)), cause));
    extra.max().filter(|(ns, _)| *ns > 0).map(|(_, cause)| cause)
}

impl Profile {
    /// From the end of the first call to the end of the last. `None` if the rank's timeline was not kept.
    fn new(trace: &Trace, rank: u32, calls: [u32; 2]) -> Option<Self> {
        let [from, to] = calls.map(|call| trace.job.call(Part { rank, call }).end);
        let rank = trace.job.rank(rank);
        let mut profile = Self::default();
        for capture in &rank.captures {
            profile.add(&trace.processes[trace.place_of(*capture.0)?], rank.device, from, to);
        }
        Some(profile)
    }

    fn add(&mut self, process: &ProcessTrace, device: u32, from: u64, to: u64) {
        let timeline = &process.timeline;
        let [first, end] = [from, to].map(|at| timeline.ops.partition_point(|op| op.start < at));
        let mut work = foldhash::HashMap::<NameId, (u64, u64)>::default();
        let host = HostActivity::new(process);
        let mut causes = foldhash::HashMap::<CauseKey, u64>::default();
        let mut samples = foldhash::HashMap::<CauseKey, Vec<_>>::default();
        let mut busy = None;
        // Those before the stretch say until when the GPU was busy at its start.
        for (index, &op) in timeline.ops[..end].iter().enumerate() {
            let site = timeline.site(op);
            if site.queue.device != device {
                continue;
            }
            let window = process.windows.window_of(op);
            let busy_until = busy.filter(|&(_, known)| known >= window).map_or(op.start, |(until, _)| until);
            busy = Some((op.end.max(busy_until), window));
            if index >= first {
                stats::add(&mut self.idle_ns, op.start.saturating_sub(busy_until));
                let launched = op.launched().unwrap_or(op.start).clamp(busy_until.min(op.start), op.start);
                stats::add(&mut self.starved_ns, launched.saturating_sub(busy_until));
                *causes.entry(CauseKey::plain(CauseKind::Queued)).or_default() += op.start - launched;
                if let Some(thread) = site.thread.map(|thread| host.thread(thread)) {
                    thread.divide(busy_until, launched, &mut |span, sample, ns| {
                        let cause = CauseKey::of_part(span, sample, thread);
                        if let Some(sample) = sample {
                            samples.entry(cause).or_default().push((sample, ns));
                        }
                        *causes.entry(cause).or_default() += ns;
                    });
                }
                if site.class != OpClass::Communication {
                    let (count, ns) = work.entry(site.name).or_default();
                    *count += 1;
                    stats::add(ns, op.duration_ns());
                }
            }
        }
        for (name, (count, ns)) in work {
            let name = timeline.names.text(name);
            let known = self.work.entry(name.clone()).or_default();
            *known = (known.0.saturating_add(ns), known.1 + count as f64 * process.kernel_sizes.mean_blocks(name));
        }
        self.has_launches |= timeline.call_count > 0;
        for (cause, ns) in causes {
            let cause = cause.resolve_sampled(timeline, ns, samples.remove(&cause).unwrap_or_default());
            stats::add(self.causes.entry(cause).or_default(), ns);
        }
    }
}
