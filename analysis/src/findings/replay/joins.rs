//! Replays the ranks together: a collective goes on when its last member has come. Members that are not replayed move
//! with the last of those that are.

use foldhash::HashMap;
use gputrace_core::Queue;

use super::graph::{Cuts, NodeId};
use super::model::Model;
use crate::job::Part;
use crate::sorting;
use crate::trace::Trace;

/// One kernel's part in a collective.
#[derive(Clone, Copy)]
struct Seat {
    arrival: NodeId,
    join: usize,
    wait_ns: u64,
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
        let mut runs = HashMap::default();
        for (index, model) in models.iter().enumerate() {
            for (place, run) in model.runs.iter().enumerate() {
                if let Some(arrival) = run.arrival {
                    runs.insert((model.index, model.site(run).queue, run.op.start), (index, place, arrival.node));
                }
            }
        }
        let mut joins = Self { seats: vec![Vec::new(); models.len()], ..Self::default() };
        for members in meetings(trace) {
            let mut size = 0;
            for member in members {
                let Some(&(model, run, arrival)) = runs.get(&member.kernel) else { continue };
                let waited_ns = &mut models[model].runs[run].waited_ns;
                *waited_ns = Some(member.wait_ns).max(*waited_ns);
                joins.seats[model].push(Seat { arrival, join: joins.sizes.len(), wait_ns: member.wait_ns });
                size += 1;
            }
            if size > 0 {
                joins.sizes.push(size);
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

struct Member {
    /// Its process, its stream and its start.
    kernel: (usize, Queue, u64),
    wait_ns: u64,
}

/// The members whose timelines are at hand.
fn meetings(trace: &Trace) -> impl Iterator<Item = Vec<Member>> {
    let job = &trace.job;
    let at_hand = trace.processes.iter().enumerate().filter(|(_, process)| !process.timeline.ops.is_empty());
    let places = HashMap::from_iter(at_hand.map(|(place, process)| (process.info.process.key, place)));
    let has_place =
        Vec::from_iter(job.ranks.iter().map(|rank| rank.captures.keys().any(|key| places.contains_key(key))));
    let member = move |part: Part| {
        let kind = job.kind(part);
        Some(Member {
            kernel: (*places.get(&kind.process)?, kind.queue, job.call(part).start),
            wait_ns: job.wait_ns(part),
        })
    };
    job.meetings().map(move |parts| {
        parts.iter().filter(|part| has_place[part.rank as usize]).filter_map(|&part| member(part)).collect()
    })
}

fn arrive(seats: &[Seat], shift: u64, meetings: &mut [Meeting]) {
    for seat in seats {
        let meeting = &mut meetings[seat.join];
        meeting.missing -= 1;
        meeting.earliest = meeting.earliest.min(shift.saturating_add(seat.wait_ns));
        meeting.least_wait_ns = meeting.least_wait_ns.min(seat.wait_ns);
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
