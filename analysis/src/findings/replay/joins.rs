//! Replays the ranks together: a collective goes on when its last member has come. A member that is not replayed moves
//! with the replayed one that came most nearly when it did.

use foldhash::{HashMap, HashSet};

use super::graph::{Cuts, NodeId};
use super::model::Model;
use crate::sorting;
use crate::trace::Trace;

/// One kernel's part in a collective.
#[derive(Clone, Copy)]
struct Seat {
    arrival: NodeId,
    join: usize,
    wait_ns: u64,
    /// Of this member and those that move with it.
    least_wait_ns: u64,
}

#[derive(Default)]
pub struct Joins {
    /// For each model, in the order of its nodes.
    seats: Vec<Vec<Seat>>,
    sizes: Vec<u32>,
}

/// A collective in one replay.
#[derive(Clone, Copy)]
struct Meeting {
    size: u32,
    missing: u32,
    earliest: u64,
    least_wait_ns: u64,
}

impl Joins {
    /// Also tells each run how long it waited.
    pub fn new(trace: &Trace, models: &mut [Model<'_>]) -> Self {
        let job = &trace.job;
        let mut runs = HashMap::default();
        for (index, model) in models.iter().enumerate() {
            for (place, run) in model.runs.iter().enumerate() {
                if let Some(arrival) = run.arrival {
                    let kernel = (model.process.info.process.key, model.site(run).queue, run.op.start);
                    runs.insert(kernel, (index, place, arrival.node));
                }
            }
        }
        let replayed = HashSet::from_iter(models.iter().map(|model| model.process.info.process.key));
        let is_replayed =
            Vec::from_iter(job.ranks.iter().map(|rank| rank.captures.keys().any(|key| replayed.contains(key))));
        let mut joins = Self { seats: vec![Vec::new(); models.len()], ..Self::default() };
        for parts in job.meetings() {
            let mut seats = Vec::new();
            for &part in parts.iter().filter(|part| is_replayed[part.rank as usize]) {
                let kind = job.kind(part);
                let Some(&(model, run, arrival)) = runs.get(&(kind.process, kind.queue, job.call(part).start)) else {
                    continue;
                };
                let wait_ns = job.wait_ns(part);
                let waited_ns = &mut models[model].runs[run].waited_ns;
                *waited_ns = Some(wait_ns).max(*waited_ns);
                seats.push((model, Seat { arrival, join: joins.sizes.len(), wait_ns, least_wait_ns: wait_ns }));
            }
            if seats.is_empty() {
                continue;
            }
            if seats.len() < parts.len() {
                for wait_ns in parts.iter().map(|&part| job.wait_ns(part)) {
                    if let Some((_, nearest)) = seats.iter_mut().min_by_key(|(_, seat)| seat.wait_ns.abs_diff(wait_ns))
                    {
                        nearest.least_wait_ns = nearest.least_wait_ns.min(wait_ns);
                    }
                }
            }
            joins.sizes.push(seats.len() as u32);
            for (model, seat) in seats {
                joins.seats[model].push(seat);
            }
        }
        for seats in &mut joins.seats {
            sorting::by_key(seats, |seat| seat.arrival);
        }
        joins
    }

    /// From the first to the last collective that a model shares with another, if it has any.
    pub fn shared(&self, model: usize) -> Option<(NodeId, NodeId)> {
        let mut shared = self.seats[model].iter().filter(|seat| self.sizes[seat.join] > 1).map(|seat| seat.arrival);
        let first = shared.next()?;
        Some((first, shared.next_back().unwrap_or(first)))
    }

    /// Every node's shift, for each model. Each runs until it needs another.
    pub fn replay(&self, models: &[Model<'_>], cuts: &[Cuts]) -> Vec<Vec<u64>> {
        let meeting = |&size| Meeting { size, missing: size, earliest: u64::MAX, least_wait_ns: u64::MAX };
        let mut meetings = Vec::from_iter(self.sizes.iter().map(meeting));
        let mut shifts = vec![Vec::new(); models.len()];
        let mut rest = Vec::from_iter(self.seats.iter().map(Vec::as_slice));
        let mut is_deadlocked = false;
        while rest.iter().any(|seats| !seats.is_empty()) {
            let mut has_moved = false;
            for (index, model) in models.iter().enumerate() {
                let shifts = &mut shifts[index];
                while let Some(seats) = rest[index].chunk_by(|a, b| a.arrival == b.arrival).next() {
                    let node = seats[0].arrival.0 as usize;
                    if shifts.len() <= node {
                        model.graph.replay(&cuts[index], NodeId(node as u32 + 1), shifts);
                        arrive(seats, shifts[node], &mut meetings);
                        has_moved = true;
                    }
                    // One process may launch several members, and ranks may launch in different orders.
                    if seats.iter().any(|seat| meetings[seat.join].missing > 0) && !is_deadlocked {
                        break;
                    }
                    shifts[node] = leave(seats, &meetings).unwrap_or(shifts[node - 1]);
                    rest[index] = &rest[index][seats.len()..];
                    has_moved = true;
                    is_deadlocked = false;
                }
            }
            is_deadlocked = !has_moved;
        }
        for ((model, cuts), shifts) in models.iter().zip(cuts).zip(&mut shifts) {
            model.graph.replay(cuts, model.graph.end(), shifts);
        }
        shifts
    }
}

fn arrive(seats: &[Seat], shift: u64, meetings: &mut [Meeting]) {
    for seat in seats {
        let meeting = &mut meetings[seat.join];
        meeting.missing -= 1;
        meeting.earliest = meeting.earliest.min(shift.saturating_add(seat.least_wait_ns));
        meeting.least_wait_ns = meeting.least_wait_ns.min(seat.least_wait_ns);
    }
}

/// `None` if it meets nobody who is replayed, or nobody's arrival counts.
fn leave(seats: &[Seat], meetings: &[Meeting]) -> Option<u64> {
    let longest_ns = seats.iter().map(|seat| seat.wait_ns).max()?;
    let shift = |seat: &Seat| {
        let Meeting { size, earliest, least_wait_ns, .. } = meetings[seat.join];
        let counts = size > 1 && earliest < u64::MAX;
        counts.then(|| (earliest - least_wait_ns).saturating_add(longest_ns - seat.wait_ns))
    };
    seats.iter().filter_map(shift).min()
}
