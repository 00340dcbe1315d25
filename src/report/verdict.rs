//! The lines that say what a trace holds and lacks, for every command.

use gputrace_analysis::{Fault, Timing, UnfinishedWork, Verdict};
use gputrace_core::{Queued, Unfinished};

use crate::text::{self, count, counted, duration, printable};

const GAPS_SHOWN: usize = 8;
const UNFINISHED_SHOWN: usize = 4;
const NAME_WIDTH: usize = 72;
const QUEUED_SHOWN: usize = 3;
const SUSPECTS_SHOWN: usize = 8;
const AMONG_SHOWN: usize = 16;

pub fn contents(gpu_ops: u64, graphs: u64, calls: u64, ranges: u64, processes: usize) -> String {
    let graphs = if graphs > 0 { format!(", {}", counted(graphs, "whole graph")) } else { String::new() };
    let [gpu_ops, calls, ranges, processes] =
        [(gpu_ops, "GPU operation"), (calls, "call"), (ranges, "range"), (processes as u64, "process")]
            .map(|(number, noun)| counted(number, noun));
    format!("{gpu_ops}{graphs}, {calls} and {ranges} from {processes}")
}

pub fn verdict_lines(verdict: &Verdict, is_imported: bool) -> Vec<String> {
    let mut lines = vec![match verdict {
        Verdict { complete: true, .. } if is_imported => {
            "complete, as far as the file shows: its profiler does not say what it dropped".into()
        }
        Verdict { complete: true, timing: Timing::Sampled, processes, .. } => {
            format!(
                "complete: every launch is counted, and nothing was lost in the {}",
                counted(*processes, "traced process")
            )
        }
        Verdict { complete: true, unmatched_ops: 0, processes, .. } => {
            format!(
                "complete: every launch has its work, and nothing was lost in the {}",
                counted(*processes, "traced process")
            )
        }
        Verdict { complete: true, unmatched_ops, .. } => {
            let unmatched = counted(*unmatched_ops, "GPU operation");
            format!("complete, though {unmatched} had no traced launch to be checked against")
        }
        Verdict { lost: 0, .. } => "INCOMPLETE".into(),
        Verdict { lost, .. } => format!("INCOMPLETE: {} lost", counted(*lost, "event")),
    }];
    lines.extend(verdict.lost_by_reason.iter().map(|(reason, &lost)| format!("  {}", reason.describe(lost))));
    let remarks = [&verdict.gaps[..], &verdict.late_deaths].concat();
    lines.extend(remarks.iter().take(GAPS_SHOWN).map(|remark| format!("  {}", printable(remark))));
    lines.extend(text::more(remarks.len(), GAPS_SHOWN));
    lines.extend(verdict.faults.iter().take(UNFINISHED_SHOWN).flat_map(fault_lines));
    let has_faulted = |one: &&UnfinishedWork| verdict.faults.iter().any(|fault| fault.pid == one.pid);
    let unfinished = Vec::from_iter(verdict.unfinished.iter().filter(|one| !has_faulted(one)));
    lines.extend(unfinished.iter().take(UNFINISHED_SHOWN).flat_map(|one| unfinished_lines(one)));
    lines.extend(text::more(unfinished.len(), UNFINISHED_SHOWN));
    if verdict.clock_shift_ns > 0 {
        let shift = duration(verdict.clock_shift_ns);
        lines.push(format!("  GPU times were moved later by up to {shift}, to keep work after its launch"));
    }
    lines
}

pub fn unfinished_lines(UnfinishedWork { work, rank, .. }: &UnfinishedWork) -> Vec<String> {
    let place = work.queue.map(|queue| format!(" on GPU {}, stream {}", queue.device, queue.stream));
    let whose = of_rank(*rank);
    let name = unfinished_name(work, NAME_WIDTH);
    let mut first =
        format!("  not seen to finish{}{whose}: {name}{}", place.unwrap_or_default(), in_range(&work.range));
    if work.is_stuck() {
        first += &format!(", for {}", duration(work.stuck_ns));
    }
    let mut lines = vec![first];
    // What is launched all the time is the least likely to hang now.
    let mut among = Vec::from_iter(&work.among);
    among.sort_by_key(|one| one.count);
    lines.extend(among.iter().take(AMONG_SHOWN).map(|one| format!("    {}", times(one, NAME_WIDTH))));
    lines.extend(text::more(among.len(), AMONG_SHOWN).map(|more| format!("  {more}")));
    if let Some(call) = &work.held_by {
        lines.push(format!("    it may not have begun: {} stands ahead of it", printable(call)));
    }
    if work.behind > 0 {
        let shown = Vec::from_iter(work.queued.iter().take(QUEUED_SHOWN).map(|one| times(one, NAME_WIDTH / 2)));
        let doubt = if work.is_stuck() { "queued behind it" } else { "more after it, any of which may have finished" };
        let more = if work.queued.len() > QUEUED_SHOWN { ", …" } else { "" };
        lines.push(format!("    {} {doubt}: {}{more}", count(work.behind), shown.join(", ")));
    }
    lines
}

pub fn unfinished_name(work: &Unfinished, width: usize) -> String {
    let launches = count(work.among.iter().fold(0, |sum, one| one.count.saturating_add(sum)));
    match &work.among[..] {
        [] => text::name(&work.name, width),
        [only] => format!("one of {launches} launches of {}", text::name(&only.name, width)),
        _ => format!("one of {launches} launches"),
    }
}

fn fault_lines(Fault { rank, error, suspects, .. }: &Fault) -> Vec<String> {
    let known = if suspects.is_empty() { "The work that caused it was not timed" } else { "The cause is one of these" };
    let mut lines = vec![format!("  the GPU{} faulted with {}. {known}:", of_rank(*rank), printable(error))];
    lines.extend(suspects.iter().take(SUSPECTS_SHOWN).map(|one| format!("    {}", times(one, NAME_WIDTH))));
    lines.extend(text::more(suspects.len(), SUSPECTS_SHOWN));
    lines.push("    To find it, run with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer.".into());
    lines
}

fn times(work: &Queued, width: usize) -> String {
    format!("{} x {}", count(work.count), text::name(&work.name, width))
}

pub fn process(rank: Option<u32>, pid: u32) -> String {
    rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default() + &format!("pid {pid}")
}

pub fn of_rank(rank: Option<u32>) -> String {
    rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default()
}

pub fn in_range(range: &Option<impl AsRef<str>>) -> String {
    range.as_ref().map(|range| format!(", in {}", text::name(range.as_ref(), NAME_WIDTH / 2))).unwrap_or_default()
}

pub fn timed(windows: u64, windows_ns: u64) -> String {
    format!("GPU work was timed in {}, {} in all", counted(windows, "window"), duration(windows_ns))
}
