//! Splits each matched call into waiting and transfer.

use gputrace_core::CollectiveOp;

use super::calls::Call;
use super::matching::{Channel, Part};
use super::ranks::Rank;
use crate::stats;

/// Two hosts' clocks are compared anew for every so many messages, so that their drift does not add up.
const MESSAGES_FOR_OFFSET: usize = 64;

pub fn measure(ranks: &mut [Rank], channel: &Channel) {
    if channel.has_messages {
        for messages in Vec::from_iter(channel.meetings()).chunks(MESSAGES_FOR_OFFSET) {
            measure_messages(ranks, messages);
        }
    } else {
        for parts in channel.meetings() {
            measure_collective(ranks, parts);
        }
    }
}

pub fn call_of(ranks: &[Rank], part: Part) -> Call {
    ranks[part.rank as usize].calls.all[part.call as usize]
}

/// The one with the shortest kernel, unless all took equally long.
pub fn last_to_arrive(ranks: &[Rank], parts: &[Part]) -> Option<Part> {
    let duration_ns = |part: &Part| call_of(ranks, *part).duration_ns();
    let last = parts.iter().copied().min_by_key(duration_ns)?;
    parts.iter().any(|part| duration_ns(part) > duration_ns(&last)).then_some(last)
}

/// All leave a collective together, so the last to arrive has the shortest kernel, and the others waited for as long as
/// theirs is longer. That needs no common clock.
fn measure_collective(ranks: &mut [Rank], parts: &[Part]) {
    let mut awaited = parts[0];
    if let Some(last) = last_to_arrive(ranks, parts) {
        ranks[last.rank as usize].came_last[last.call as usize] = true;
        awaited = last;
    }
    let transfer_ns = call_of(ranks, awaited).duration_ns();
    if has_root(ranks, awaited) {
        awaited = awaited_despite_root(ranks, parts).unwrap_or(awaited);
    }
    for &part in parts {
        let wait_ns = if part == awaited { 0 } else { call_of(ranks, part).duration_ns() - transfer_ns };
        ranks[part.rank as usize].note_wait(part.call as usize, wait_ns, awaited.rank);
    }
}

pub fn has_root(ranks: &[Rank], part: Part) -> bool {
    use CollectiveOp::*;
    let op = ranks[part.rank as usize].calls.kind(call_of(ranks, part)).collective.op;
    matches!(op, Broadcast | Reduce | Gather | Scatter)
}

/// A rank that only gives may have left long before. Whoever ended the longest wait ended nearest to it.
fn awaited_despite_root(ranks: &[Rank], parts: &[Part]) -> Option<Part> {
    let longest = parts.iter().map(|&part| call_of(ranks, part)).max_by_key(|call| call.duration_ns())?;
    let was_there = |part: &Part| {
        let call = call_of(ranks, *part);
        call.duration_ns() < longest.duration_ns() / 2 && call.end.abs_diff(longest.end) <= longest.duration_ns() / 2
    };
    parts.iter().copied().filter(was_there).min_by_key(|&part| call_of(ranks, part).end.abs_diff(longest.end))
}

/// Either side may go on for other messages, or leave early because of a buffer, so here the starts say who waited.
fn measure_messages(ranks: &mut [Rank], messages: &[&[Part]]) {
    let calls = |ranks: &[Rank], parts: &[Part]| [call_of(ranks, parts[0]), call_of(ranks, parts[1])];
    let [first, second] = [0, 1].map(|side| messages[0][side].rank);
    let ahead_ns = if ranks[first as usize].shares_a_clock_with(&ranks[second as usize]) {
        0
    } else {
        stats::median(messages.iter().map(|parts| calls(ranks, parts)).map(|[a, b]| b.end.wrapping_sub(a.end) as i64))
    };
    for parts in messages {
        let [a, b] = calls(ranks, parts);
        let later_ns = (b.start.wrapping_sub(a.start) as i64).saturating_sub(ahead_ns);
        for (part, call, later_ns, other) in
            [(parts[0], a, later_ns, parts[1]), (parts[1], b, later_ns.saturating_neg(), parts[0])]
        {
            // One that had left before the other came did not wait for it.
            let wait_ns = u64::try_from(later_ns).ok().filter(|&ns| ns <= call.duration_ns()).unwrap_or(0);
            ranks[part.rank as usize].note_wait(part.call as usize, wait_ns, other.rank);
            ranks[other.rank as usize].came_last[other.call as usize] |= wait_ns > 0;
        }
    }
}
