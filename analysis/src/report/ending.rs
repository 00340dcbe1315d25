//! Where a program stood when it hung, died or was dumped.

use gputrace_core::{Detail, Owner, Slice, Text, ThreadId, Timestamp};
use serde::Serialize;

use crate::Verdict;
use crate::sorting;
use crate::timeline::{ProcessTimeline, Span, SpanKind};
use crate::trace::ProcessTrace;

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

/// The calls that had not returned, the oldest first.
pub fn open_calls(process: &ProcessTrace) -> Vec<LastCall> {
    let mut calls = Vec::from_iter(process.last_calls.unreturned().filter_map(|call| describe(process, call)));
    sorting::by_key(&mut calls, |call| std::cmp::Reverse(call.age_ns));
    calls
}

/// Only those after the last that was timed, for which nothing says how far the GPU had got.
pub fn last_launches(process: &ProcessTrace) -> Vec<LastCall> {
    let untimed =
        process.last_calls.launches.rsplit(|launch| process.windows.contains(launch.start)).next().unwrap_or_default();
    untimed.iter().filter_map(|launch| describe(process, launch)).collect()
}

/// For work whose trace was finished after its process had gone.
pub fn add_missing_ranges(process: &ProcessTrace, verdict: &mut Verdict) {
    let own = verdict.unfinished.iter_mut().filter(|one| one.process == process.info.process.key);
    for unfinished in own.map(|one| &mut one.work) {
        if unfinished.range.is_none() {
            unfinished.range = range_at(&process.timeline, unfinished.thread, unfinished.launched);
        }
    }
}

fn describe(ProcessTrace { info, timeline, last_calls, .. }: &ProcessTrace, slice: &Slice) -> Option<LastCall> {
    let Detail::Call(call) = &slice.detail else { return None };
    let thread = slice.track.thread()?;
    Some(LastCall {
        pid: info.process.pid,
        rank: info.process.rank,
        thread,
        thread_name: last_calls.names.get(&Owner::Thread(thread)).cloned(),
        call: slice.name.clone(),
        kernel: call.kernel.clone(),
        range: range_at(timeline, thread, slice.start),
        age_ns: last_calls.until.since(slice.start),
    })
}

fn range_at(timeline: &ProcessTimeline, thread: ThreadId, Timestamp(at): Timestamp) -> Option<Text> {
    let begun = &timeline.spans[..timeline.spans.partition_point(|span| span.start <= at)];
    let around = |span: &&Span| span.thread == thread && span.kind == SpanKind::Range && (at < span.end || !span.ended);
    begun.iter().rfind(around).map(|span| timeline.names.text(span.name).clone())
}
