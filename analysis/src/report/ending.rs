//! Where a program stood when it hung, died or was dumped.

use std::collections::BTreeSet;

use gputrace_core::{Detail, EndMarker, Owner, Slice, Text, ThreadId, Timestamp};
use serde::Serialize;

use crate::Verdict;
use crate::collectives::is_collective;
use crate::trace::Traced;
use crate::work::{Class, Doing, Span, Work};

#[derive(Clone, Debug, Serialize)]
pub struct LastCall {
    pub pid: u32,
    pub rank: Option<u32>,
    pub thread: ThreadId,
    pub thread_name: Option<Text>,
    pub call: Text,
    pub kernel: Option<Text>,
    pub range: Option<Text>,
    /// From its start to the end of the process's trace.
    pub age_ns: u64,
}

/// A collective that some ranks wait in.
#[derive(Clone, Debug, Serialize)]
pub struct StuckCollective {
    pub name: Text,
    pub waiting_ranks: Vec<u32>,
    /// Those in the trace that had not come to it.
    pub missing_ranks: Vec<u32>,
    /// Those whose last launches were not timed.
    pub unknown_ranks: Vec<u32>,
}

/// The calls that had not returned, the oldest first.
pub fn open_calls(process: &Traced) -> Vec<LastCall> {
    let mut calls = Vec::from_iter(process.last.unreturned().filter_map(|call| describe(process, call)));
    calls.sort_by_key(|call| std::cmp::Reverse(call.age_ns));
    calls
}

/// Only those after the last that was timed, for which nothing says how far the GPU had got.
pub fn last_launches(process: &Traced) -> Vec<LastCall> {
    let untimed =
        process.last.launches.rsplit(|launch| process.timed.contains(launch.start)).next().unwrap_or_default();
    untimed.iter().filter_map(|launch| describe(process, launch)).collect()
}

/// For work whose trace was finished after its process had gone.
pub fn add_missing_ranges(process: &Traced, verdict: &mut Verdict) {
    let own = verdict.unfinished.iter_mut().filter(|one| one.process == process.entry.process.key);
    for work in own.map(|one| &mut one.work).filter(|work| work.range.is_none()) {
        work.range = range_at(&process.work, work.thread, work.launched);
    }
}

/// A rank waits in a collective if that is the oldest of all its unfinished work. One that is queued behind a hung
/// kernel, even on another stream, may not have started. Where ranks wait in different ones, this is the fullest.
pub fn stuck_collective(processes: &[Traced]) -> Option<StuckCollective> {
    let takes_part = |process: &&Traced| {
        let Traced { entry, work, .. } = process;
        work.ops.iter().any(|&op| work.site(op).class == Class::Communication)
            || entry.process.rank.is_some() && (work.calls > 0 || !entry.process.libraries.is_empty())
            || waits_in(process).is_some()
    };
    let names = || processes.iter().filter_map(waits_in);
    let name = names().rev().max_by_key(|name| names().filter(|other| other == name).count())?.clone();
    let [mut waiting, mut missing, mut unknown] = [(); 3].map(|()| BTreeSet::new());
    for (index, process) in processes.iter().filter(takes_part).enumerate() {
        let ends_untimed = process.entry.summary.as_ref().is_none_or(EndMarker::outlasts_its_windows)
            || !last_launches(process).is_empty();
        let group = match waits_in(process) {
            Some(own) if *own == name => &mut waiting,
            None if ends_untimed => &mut unknown,
            _ => &mut missing,
        };
        group.insert(process.entry.process.rank.unwrap_or(index as u32));
    }
    // A rank's helpers inherit its number.
    let unknown = &unknown - &waiting;
    let missing = &(&missing - &waiting) - &unknown;
    let [waiting_ranks, missing_ranks, unknown_ranks] = [waiting, missing, unknown].map(Vec::from_iter);
    Some(StuckCollective { name, waiting_ranks, missing_ranks, unknown_ranks })
}

fn waits_in(process: &Traced) -> Option<&Text> {
    let oldest = process.entry.summary.as_ref()?.unfinished.first()?;
    (is_collective(&oldest.name) && oldest.is_stuck()).then_some(&oldest.name)
}

fn describe(Traced { entry, work, last, .. }: &Traced, slice: &Slice) -> Option<LastCall> {
    let (Detail::Call(call), Some(thread)) = (&slice.detail, slice.track.thread()) else { return None };
    Some(LastCall {
        pid: entry.process.pid,
        rank: entry.process.rank,
        thread,
        thread_name: last.names.get(&Owner::Thread(thread)).cloned(),
        call: slice.name.clone(),
        kernel: call.kernel.clone(),
        range: range_at(work, thread, slice.start),
        age_ns: last.until.since(slice.start),
    })
}

fn range_at(work: &Work, thread: ThreadId, Timestamp(at): Timestamp) -> Option<Text> {
    let begun = &work.spans[..work.spans.partition_point(|span| span.start <= at)];
    let around = |span: &&Span| span.thread == thread && span.doing == Doing::Range && (at < span.end || !span.ended);
    begun.iter().rfind(around).map(|span| work.names.text(span.name).clone())
}
