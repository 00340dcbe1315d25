//! The lines that say which part of a run a trace holds, and where the program stood at its end.

use std::cmp::Reverse;

use gputrace_analysis::{LastCall, ProcessReport, Report, UnfinishedWork};
use gputrace_core::is_collective;

use super::verdict::{in_range, of_rank, timed, unfinished_lines, unfinished_name};
use crate::text::{self, duration, printable};

const NAME_WIDTH: usize = 64;
const CALLS_SHOWN: usize = 8;
const STREAMS_SHOWN: usize = 4;
const WINDOWS_SHOWN: usize = 3;
/// In a dump of a healthy program, some thread is usually inside a call.
const STUCK_NS: u64 = 200_000_000;

/// What stood still in a program that was dumped or killed, the likeliest culprit first. Empty if nothing did.
pub fn stall(report: &Report) -> Vec<String> {
    let was_interrupted = |one: &ProcessReport| one.dumped_because.is_some() || one.cause_of_death.is_some();
    let mut work = Vec::from_iter(report.verdict.unfinished.iter().filter(|one| one.work.is_stuck()));
    let started = Vec::from_iter(work.iter().filter(|one| one.work.has_started).map(|one| (one.rank, one.pid)));
    // A stream may only wait for another, and a collective for the rank that is stuck in something else.
    work.sort_by_key(|one| {
        let may_only_wait = !one.work.has_started && started.contains(&(one.rank, one.pid));
        (may_only_wait, is_collective(&one.work.name), Reverse(one.work.stuck_ns))
    });
    let longest_call = report.open_calls.iter().max_by_key(|call| call.age_ns).filter(|call| call.age_ns >= STUCK_NS);
    let was_dumped_for_it = dump_reason(report).is_some_and(|reason| reason.contains("stood still"));
    let what = match (work.first(), longest_call) {
        _ if !report.processes.iter().any(was_interrupted) || !report.verdict.faults.is_empty() => return Vec::new(),
        (Some(UnfinishedWork { work, rank, .. }), _) => {
            format!("{}{}, for {}", unfinished_name(work, NAME_WIDTH), of_rank(*rank), duration(work.stuck_ns))
        }
        (None, Some(call)) if was_dumped_for_it => {
            format!("{}{}, for {}", printable(&call.call), of_rank(call.rank), duration(call.age_ns))
        }
        (None, _) => return Vec::new(),
    };
    let mut lines = vec![format!("STUCK: {what}")];
    lines.extend(work.iter().take(STREAMS_SHOWN).flat_map(|one| unfinished_lines(one)));
    lines.extend(text::more(work.len(), STREAMS_SHOWN));
    lines.extend(where_it_stood(report).iter().map(|line| format!("  {line}")));
    lines
}

/// Without what [`stall`] has said, if it has.
pub fn lines(report: &Report, has_stalled: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(reason) = dump_reason(report) {
        lines.push(format!("saved while the program ran on: {}", printable(reason)));
    }
    lines.extend(windows(report));
    lines.extend(super::ranks::absent(&report.job));
    if !has_stalled {
        lines.extend(where_it_stood(report));
    }
    lines
}

fn dump_reason(report: &Report) -> Option<&String> {
    report.processes.iter().find_map(|process| process.dumped_because.as_ref())
}

fn where_it_stood(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(stuck) = &report.job.stuck_collective {
        lines.extend(super::hang::lines(stuck));
    }

    let has_died = |pid| report.processes.iter().any(|one| one.pid == pid && one.cause_of_death.is_some());
    let stuck = Vec::from_iter(report.open_calls.iter().filter(|call| call.age_ns >= STUCK_NS || has_died(call.pid)));
    lines.extend(stuck.iter().take(CALLS_SHOWN).map(|call| open_call(call)));
    lines.extend(text::more(stuck.len(), CALLS_SHOWN));

    let is_in_trouble = |pid| {
        has_died(pid) || stuck.iter().any(|call| call.pid == pid) || report.verdict.faults.iter().any(|f| f.pid == pid)
    };
    let launches = Vec::from_iter(report.last_launches.iter().filter(|launch| is_in_trouble(launch.pid)));
    if let Some(own) = launches.chunk_by(|a, b| a.pid == b.pid).next() {
        lines.push(format!("the last launches{}, which were not timed:", of_rank(own[0].rank)));
        lines.extend(own.iter().map(|&launch| last_launch(launch)));
    }
    lines
}

/// Those of the process that has the most.
fn windows(report: &Report) -> Option<String> {
    let windows = report.processes.iter().filter_map(|process| process.windows.as_ref()).max_by_key(|all| all.len())?;
    let all_ns = windows.iter().fold(0, |sum: u64, window| sum.saturating_add(window.duration_ns));
    let starts = Vec::from_iter(windows.iter().take(WINDOWS_SHOWN).map(|window| duration(window.at_ns)));
    let starts = match windows.len() {
        0 => String::new(),
        count => format!(", from {}{}", starts.join(", "), if count > WINDOWS_SHOWN { ", …" } else { "" }),
    };
    Some(format!("{}{starts}; the figures for GPUs cover only that", timed(windows.len() as u64, all_ns)))
}

fn open_call(call: &LastCall) -> String {
    let name = call.thread_name.as_ref().map(|name| format!(" ({})", printable(name))).unwrap_or_default();
    let thread = format!("thread {}{name}{}", call.thread.0, of_rank(call.rank));
    format!("{thread} had been in {} for {}{}", printable(&call.call), duration(call.age_ns), in_range(&call.range))
}

fn last_launch(launch: &LastCall) -> String {
    let name = text::name(launch.kernel.as_ref().unwrap_or(&launch.call), NAME_WIDTH);
    format!("{:>10} before the end  {name}{}", duration(launch.age_ns), in_range(&launch.range))
}
