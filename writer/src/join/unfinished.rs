//! What stood first on each stream at the end of a trace, and what stood behind it.

use std::collections::BTreeMap;

use gputrace_core::{Awaited, Queue, Queued, Text, Timestamp, Unfinished};

use super::progress::Progress;

const MAX_STREAMS_NAMED: usize = 100;
const MAX_NAMES_QUEUED: usize = 256;

/// `timed` are the launches that lack their work. All work that ended before `settled_at` is known.
pub fn find(progress: &Progress, timed: Vec<Awaited>, settled_at: Timestamp, has_faulted: bool) -> Vec<Unfinished> {
    // With each, whether it is timed.
    let mut streams = BTreeMap::<Option<Queue>, Vec<(Awaited, bool)>>::new();
    let unsampled = progress.unsampled().map(|launch| (launch.awaited(), false));
    for (work, is_timed) in timed.into_iter().map(|work| (work, true)).chain(unsampled) {
        if progress.waits_since(work.queue, work.correlation, work.launched).is_some() {
            streams.entry(work.queue).or_default().push((work, is_timed));
        }
    }
    let mut unfinished = Vec::new();
    for mut launches in streams.into_values() {
        launches.sort_by_key(|(work, _)| (work.launched, work.correlation));
        // A ring's first file may state one twice.
        launches.dedup_by(|(next, is_timed), (kept, _)| !*is_timed && next.correlation == kept.correlation);
        // Nothing shows that the others are unfinished, unless a fault has hidden it.
        let suspects = count_suspects(progress, &launches).or(has_faulted.then_some(launches.len()));
        if let Some(suspects) = suspects {
            unfinished.push(describe(progress, &launches, suspects, settled_at));
        }
    }
    // The others may only be waiting for one that has started.
    unfinished.sort_by_key(|work| (!(work.has_started && work.is_stuck()), work.launched));
    unfinished.truncate(MAX_STREAMS_NAMED);
    unfinished
}

/// How many of a stream's first launches are known not to have all finished.
fn count_suspects(progress: &Progress, launches: &[(Awaited, bool)]) -> Option<usize> {
    let to_first_timed = launches.iter().position(|&(_, is_timed)| is_timed).map(|index| index + 1);
    let is_seen_busy = |(work, _): &&(Awaited, bool)| progress.was_busy_with(work.queue, work.correlation);
    let seen_busy = launches.iter().take_while(is_seen_busy).count();
    to_first_timed.into_iter().chain((seen_busy > 0).then_some(seen_busy)).min()
}

fn describe(progress: &Progress, launches: &[(Awaited, bool)], suspects: usize, settled_at: Timestamp) -> Unfinished {
    let (Awaited { correlation, name, queue, thread, launched, range, args, .. }, _) = launches[0].clone();
    let mut among = Vec::new();
    let mut queued = Vec::new();
    let mut behind = 0;
    for (index, (work, _)) in launches.iter().enumerate() {
        let is_suspect = index < suspects;
        if is_suspect && suspects > 1 {
            tally(&mut among, &work.name, 1);
        }
        let count = u64::from(work.ops.max(1)) - u64::from(is_suspect);
        behind += count;
        tally(&mut queued, &work.name, count);
    }
    // It cannot have stood still since before the last suspect was there to be stuck.
    let last_launched = launches[suspects - 1].0.launched;
    Unfinished {
        name,
        queue,
        thread,
        launched,
        range,
        args,
        stuck_ns: progress.waits_since(queue, correlation, last_launched).map_or(0, |since| settled_at.since(since)),
        held_by: progress.hold_before(queue, launches[suspects - 1].0.correlation),
        has_started: suspects == 1 && progress.has_started(queue, correlation),
        among,
        behind,
        queued,
    }
}

fn tally(all: &mut Vec<Queued>, name: &Text, count: u64) {
    if let Some(known) = all.iter_mut().rfind(|known| known.name == *name) {
        known.count += count;
    } else if count > 0 && all.len() < MAX_NAMES_QUEUED {
        all.push(Queued { name: name.clone(), count });
    }
}
