//! Fits the operations that were not timed between two moments at which their stream's progress is known.

/// A GPU leaves about this much between two kernels, however long its queue.
pub const GAP_BETWEEN_OPS_NS: f64 = 1_500.0;
/// A thread may take this long to notice that the GPU is done.
const WAKE_UP_NS: f64 = 200_000.0;

#[derive(Clone, Copy, Default)]
pub struct Item {
    pub launched: u64,
    /// It cannot have started earlier.
    pub ready: u64,
    /// The end of the last collective that was launched before it on another stream.
    pub collective_end: u64,
    pub is_known: bool,
    pub expected_ns: f64,
    /// How far it usually is from that by chance, and how far that may itself be off.
    pub spread_ns: f64,
    pub error_ns: f64,
    pub start: u64,
    pub end: u64,
}

/// By when all of a stretch had finished.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: u64,
    /// Something waited for the stream until then.
    pub is_tight: bool,
    /// Meanwhile, the stream had nothing else to wait for.
    pub is_alone: bool,
}

/// Gives each its start and end. `free_at` is `None` if nothing says when the stream's earlier work ended. Returns from
/// which item on the stream was busy up to the deadline.
pub fn fit(items: &mut [Item], free_at: Option<u64>, deadline: Option<Deadline>) -> usize {
    let floor = free_at.unwrap_or(0);
    let mut run = schedule(items, floor);
    let Some(deadline) = deadline else { return items.len() };
    if deadline.is_tight && slack_ns(items, deadline) > tolerance_ns(&items[run..]) {
        wait_for_collectives(items, deadline);
        run = schedule(items, floor);
    }
    let slack_ns = slack_ns(items, deadline);
    let tolerance_ns = tolerance_ns(&items[run..]);
    if slack_ns >= 0.0 && !deadline.is_tight {
        return items.len();
    }
    let first_unknown = items.iter().position(|item| !item.is_known);
    if slack_ns <= tolerance_ns {
        scale(&mut items[run..], deadline);
    } else if let Some(first) = first_unknown {
        share_among_unknown(&mut items[first..], deadline);
    } else if free_at.is_none() {
        // It stood behind work from before the trace.
        items[0].ready = items[0].ready.max(deadline.at.saturating_sub(total_ns(items) as u64));
    } else if deadline.is_alone && slack_ns > tolerance_ns + WAKE_UP_NS {
        // One of them was far slower than its samples.
        scale(&mut items[run..], deadline);
    }
    let run = schedule(items, floor);
    keep_deadline(items, floor, deadline.at);
    if deadline.is_tight && self::slack_ns(items, deadline) < GAP_BETWEEN_OPS_NS { run } else { items.len() }
}

/// Each as early as it can be. Returns the first of the last unbroken run.
fn schedule(items: &mut [Item], mut free_at: u64) -> usize {
    let mut run = 0;
    for (index, item) in items.iter_mut().enumerate() {
        if item.ready > free_at {
            run = index;
        }
        item.start = item.ready.max(free_at);
        item.end = item.start.saturating_add(item.expected_ns.round() as u64);
        free_at = item.end;
    }
    run
}

fn total_ns(items: &[Item]) -> f64 {
    items.iter().map(|item| item.expected_ns).sum()
}

fn slack_ns(items: &[Item], deadline: Deadline) -> f64 {
    items.last().map_or(0.0, |last| deadline.at.wrapping_sub(last.end) as i64 as f64)
}

/// How much longer than expected they may take by chance.
fn tolerance_ns(items: &[Item]) -> f64 {
    let variance: f64 = items.iter().map(|item| item.spread_ns * item.spread_ns).sum();
    3.0 * variance.sqrt() + items.iter().map(|item| item.error_ns + GAP_BETWEEN_OPS_NS).sum::<f64>()
}

/// The trace does not say which work waited for a collective, so any did that then still meets the deadline.
fn wait_for_collectives(items: &mut [Item], deadline: Deadline) {
    let tolerance_ns = tolerance_ns(items);
    let mut rest_ns = total_ns(items);
    for item in items {
        if deadline.at.checked_sub(item.collective_end).is_some_and(|left_ns| rest_ns <= left_ns as f64 + tolerance_ns)
        {
            item.ready = item.ready.max(item.collective_end);
        }
        rest_ns -= item.expected_ns;
    }
}

/// So that an unbroken run ends at the deadline.
fn scale(run: &mut [Item], deadline: Deadline) {
    let factor = deadline.at.saturating_sub(run[0].start) as f64 / total_ns(run).max(1.0);
    for item in run {
        item.expected_ns *= factor;
    }
}

/// The first is one of them.
fn share_among_unknown(items: &mut [Item], deadline: Deadline) {
    let left_ns = (deadline.at.saturating_sub(items[0].start) as f64 - total_ns(items)).max(0.0);
    let each_ns = left_ns / items.iter().filter(|item| !item.is_known).count() as f64;
    for item in items.iter_mut().filter(|item| !item.is_known) {
        item.expected_ns = each_ns;
    }
}

/// Moves back what would end too late, and shortens what cannot be moved.
fn keep_deadline(items: &mut [Item], floor: u64, mut limit: u64) {
    for item in items.iter_mut().rev() {
        if item.end <= limit {
            break;
        }
        let end = limit.max(item.launched);
        item.start = end.saturating_sub(item.end - item.start).max(item.launched).max(floor).min(end);
        item.end = end;
        limit = item.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Three operations of 10 ms, give or take one, all launched at once. Returns their starts and ends in ms.
    fn fitted(deadline_ms: u64, is_tight: bool, is_alone: bool, change: fn(&mut [Item; 3])) -> [(u64, u64); 3] {
        let mut items = [Item { is_known: true, expected_ns: 1e7, spread_ns: 1e6, ..Item::default() }; 3];
        change(&mut items);
        fit(&mut items, Some(0), Some(Deadline { at: deadline_ms * MS, is_tight, is_alone }));
        items.map(|item| (item.start / MS, item.end / MS))
    }

    #[test]
    fn work_fills_the_time_only_where_something_waited_for_it() {
        assert_eq!(fitted(33, false, true, |_| ()), [(0, 10), (10, 20), (20, 30)]);
        assert_eq!(fitted(33, true, false, |_| ()), [(0, 11), (11, 22), (22, 33)]);
        assert_eq!(fitted(27, false, true, |_| ()), [(0, 9), (9, 18), (18, 27)]);
    }

    #[test]
    fn a_long_delay_goes_to_a_collective_or_to_unknown_work_before_it_stretches_any() {
        assert_eq!(fitted(90, true, false, |items| items[2].collective_end = 80 * MS), [(0, 10), (10, 20), (80, 90)]);
        assert_eq!(fitted(90, true, true, |items| items[1] = Item::default()), [(0, 10), (10, 80), (80, 90)]);
        assert_eq!(fitted(90, true, true, |_| ()), [(0, 30), (30, 60), (60, 90)]);
        assert_eq!(fitted(90, true, false, |_| ()), [(0, 10), (10, 20), (20, 30)]);
    }
}
