//! Tells which calls of different ranks are one collective, or one message: by communicator and number where those are
//! known, and otherwise by order and time, but never across two groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use gputrace_core::{CollectiveOp, digest};

use super::by_time::{self, Ending};
use super::calls::CallKind;
use super::communicators::Communicators;
use super::ranks::Rank;
use crate::sorting;

const NO_SLOT: u32 = u32::MAX;
/// Where no group is named, a stream is set against this many others, and against this many on other clocks.
const STREAMS_TRIED: usize = 16;
const FAR_STREAMS_TRIED: usize = 4;
/// And its ends must be this close to its peer's, in percent of the shorter call.
const MAX_SPREAD_PERCENT: u64 = 35;

/// A rank and one of its calls, by their places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub rank: u32,
    pub call: u32,
}

/// Ranks that meet again and again: a communicator's, two that exchange messages, or some that were seen to keep time.
#[derive(Default)]
pub struct Channel {
    /// `None` if the traces name no group.
    pub communicator: Option<usize>,
    pub has_messages: bool,
    /// By their places, in order.
    pub ranks: Vec<u32>,
    parts: Vec<Part>,
    /// Where each meeting's parts end.
    ends: Vec<usize>,
}

impl Channel {
    /// Each collective or message, with its parts by rank.
    pub fn meetings(&self) -> impl Iterator<Item = &[Part]> + Clone {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.parts[start..end])
    }

    /// The calls of `lanes` that have one slot are one meeting.
    fn add(&mut self, lanes: &[Lane]) {
        let mut lanes = Vec::from_iter(lanes);
        sorting::by_key(&mut lanes, |lane| lane.rank);
        let slots = || lanes.iter().flat_map(|lane| &lane.legs).map(|leg| leg.slot).filter(|&slot| slot != NO_SLOT);
        let mut next = vec![0; slots().max().map_or(0, |highest| highest as usize + 1)];
        for slot in slots() {
            next[slot as usize] += 1;
        }
        let mut end = self.parts.len();
        for place in &mut next {
            let count = std::mem::replace(place, usize::MAX);
            if count > 1 {
                *place = end;
                end += count;
                self.ends.push(end);
            }
        }
        self.parts.resize(end, Part::default());
        for lane in lanes {
            for leg in &lane.legs {
                if let Some(place) = next.get_mut(leg.slot as usize).filter(|place| **place != usize::MAX) {
                    self.parts[*place] = Part { rank: lane.rank, call: leg.call };
                    *place += 1;
                }
            }
            if !self.ranks.contains(&lane.rank) {
                self.ranks.push(lane.rank);
            }
        }
    }
}

/// A call, or one of its messages.
#[derive(Clone, Copy)]
struct Leg {
    call: u32,
    message: u32,
    slot: u32,
}

/// One rank's side of a channel, by start.
struct Lane {
    rank: u32,
    legs: Vec<Leg>,
}

/// Only calls on one route can be the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Collectives {
        communicator: usize,
    },
    /// The two ranks within the group, in order.
    Messages {
        communicator: usize,
        between: [u32; 2],
        sender: u32,
    },
    /// Who takes part is not known.
    Unknown {
        communicator: Option<usize>,
    },
}

pub fn find_channels(ranks: &[Rank], communicators: &Communicators) -> Vec<Channel> {
    let mut channels = Vec::new();
    let mut pairs = BTreeMap::<_, Channel>::new();
    for (route, mut lanes) in find_lanes(ranks, communicators) {
        match route {
            Route::Collectives { communicator } => {
                number_slots(ranks, &mut lanes, false);
                channels.push_mut(Channel { communicator: Some(communicator), ..Channel::default() }).add(&lanes);
            }
            Route::Messages { communicator, between, .. } if lanes.len() == 2 => {
                number_slots(ranks, &mut lanes, true);
                let empty = Channel { communicator: Some(communicator), has_messages: true, ..Channel::default() };
                pairs.entry((communicator, between)).or_insert(empty).add(&lanes);
            }
            Route::Messages { .. } => {}
            Route::Unknown { communicator } => {
                for lanes in cluster(ranks, lanes) {
                    channels.push_mut(Channel { communicator, ..Channel::default() }).add(&lanes);
                }
            }
        }
    }
    channels.extend(pairs.into_values());
    channels.retain(|channel| !channel.ends.is_empty());
    channels
}

/// On an unknown route, each of a rank's streams has a lane of its own.
fn find_lanes(ranks: &[Rank], communicators: &Communicators) -> BTreeMap<Route, Vec<Lane>> {
    let mut lanes = BTreeMap::<_, Vec<Lane>>::new();
    for (rank, index) in ranks.iter().zip(0..) {
        let routes = Vec::from_iter(rank.calls.kinds.iter().map(|kind| routes(kind, index, communicators)));
        let mut own = BTreeMap::<_, Vec<Leg>>::new();
        for (call, place) in rank.calls.all.iter().zip(0..) {
            for (&route, message) in routes[call.kind as usize].iter().zip(0..) {
                let stream = matches!(route, Route::Unknown { .. }).then(|| rank.calls.kind(*call).queue.stream);
                own.entry((route, stream)).or_default().push(Leg { call: place, message, slot: NO_SLOT });
            }
        }
        for ((route, _), mut legs) in own {
            legs.shrink_to_fit();
            lanes.entry(route).or_default().push(Lane { rank: index, legs });
        }
    }
    lanes
}

/// One for each message, or else one for the call.
fn routes(kind: &CallKind, rank: u32, communicators: &Communicators) -> Vec<Route> {
    let collective = &kind.collective;
    let Some(communicator) = communicators.find(collective) else { return vec![Route::Unknown { communicator: None }] };
    let known = &communicators.all[communicator];
    match known.members[&rank] {
        Some(own) if kind.has_messages() => {
            let route = |sender: u32, receiver: u32| Route::Messages {
                communicator,
                between: [sender.min(receiver), sender.max(receiver)],
                sender,
            };
            let sends = collective.sends.iter().map(|message| route(own, message.peer));
            sends.chain(collective.receives.iter().map(|message| route(message.peer, own))).collect()
        }
        _ if collective.op.is_point_to_point() && (known.size != Some(2) || kind.has_messages()) => {
            vec![Route::Unknown { communicator: Some(communicator) }]
        }
        _ => vec![Route::Collectives { communicator }],
    }
}

/// Gives one slot to the legs that are the same. A number counts only if no rank has it twice, as a graph's node has
/// whose replays were not counted.
fn number_slots(ranks: &[Rank], lanes: &mut [Lane], are_messages: bool) {
    sorting::by_key(lanes, |lane| Reverse(lane.legs.len()));
    let mut slots = HashMap::<u64, (u32, u32)>::default();
    let mut repeated = Vec::new();
    for lane in lanes.iter_mut() {
        for leg in &mut lane.legs {
            let Some(id) = id(&ranks[lane.rank as usize], *leg) else { continue };
            let fresh = slots.len() as u32;
            let (slot, last_rank) = slots.entry(id).or_insert((fresh, u32::MAX));
            repeated.resize(repeated.len().max(*slot as usize + 1), false);
            repeated[*slot as usize] |= std::mem::replace(last_rank, lane.rank) == lane.rank;
            leg.slot = *slot;
        }
    }
    for leg in lanes.iter_mut().flat_map(|lane| &mut lane.legs) {
        if repeated.get(leg.slot as usize) == Some(&true) {
            leg.slot = NO_SLOT;
        }
    }
    let Some((reference, others)) = lanes.split_first_mut() else { return };
    let reference = Unnumbered::open(ranks, reference, slots.len() as u32);
    for lane in others {
        let own = Unnumbered::new(ranks, lane);
        let on_one_clock = ranks[reference.rank].shares_a_clock_with(&ranks[own.rank]);
        let by_time = by_time::pair(&reference.endings, &own.endings, on_one_clock).map(|pairing| pairing.pairs);
        // On one clock, traces of different times hold different calls, however alike.
        let is_in_step =
            by_time::are_alike(&reference.endings, &own.endings) && (!on_one_clock || reference.overlaps(&own));
        // A message that fits a buffer is sent long before it is received, and may end with the one before.
        let pairs = match by_time {
            Some(pairs) if !(are_messages && is_in_step && on_one_clock) => pairs,
            _ if is_in_step => (0..own.endings.len()).map(|index| (index, index)).collect(),
            _ => Vec::new(),
        };
        own.take_slots(lane, &reference, &pairs);
    }
}

fn id(rank: &Rank, leg: Leg) -> Option<u64> {
    let call = rank.calls.all[leg.call as usize];
    let op = rank.calls.kind(call).collective.op;
    let number = rank.calls.number(call, leg.message as usize)?;
    Some(digest([if op.is_point_to_point() { u64::MAX } else { op as u64 }, number, call.replay().unwrap_or(u64::MAX)]))
}

/// A lane's legs that have no slot yet, by end.
struct Unnumbered {
    rank: usize,
    places: Vec<usize>,
    endings: Vec<Ending>,
    first_slot: u32,
}

impl Unnumbered {
    fn new(ranks: &[Rank], lane: &Lane) -> Self {
        let rank = &ranks[lane.rank as usize];
        let call = |place: usize| rank.calls.all[lane.legs[place].call as usize];
        let mut places = Vec::from_iter((0..lane.legs.len()).filter(|&place| lane.legs[place].slot == NO_SLOT));
        sorting::by_key(&mut places, |&place| call(place).end);
        let signatures = Vec::from_iter(rank.calls.kinds.iter().map(signature));
        let ending = |&place: &usize| Ending {
            signature: signatures[call(place).kind as usize] ^ id(rank, lane.legs[place]).unwrap_or(0),
            end: call(place).end as i64,
            duration_ns: call(place).duration_ns(),
        };
        Self { rank: lane.rank as usize, endings: places.iter().map(ending).collect(), places, first_slot: 0 }
    }

    /// Gives each a new slot, for other lanes to take.
    fn open(ranks: &[Rank], lane: &mut Lane, first_slot: u32) -> Self {
        let opened = Self { first_slot, ..Self::new(ranks, lane) };
        for (&place, slot) in opened.places.iter().zip(first_slot..) {
            lane.legs[place].slot = slot;
        }
        opened
    }

    fn take_slots(&self, lane: &mut Lane, reference: &Self, pairs: &[(usize, usize)]) {
        for &(theirs, ours) in pairs {
            lane.legs[self.places[ours]].slot = reference.first_slot + theirs as u32;
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let begins_in_time = |a: &Self, b: &Self| {
            let first = a.endings.first().map(|first| first.end - first.duration_ns as i64);
            first <= b.endings.last().map(|last| last.end)
        };
        begins_in_time(self, other) && begins_in_time(other, self)
    }
}

/// What all ranks of a collective agree on.
fn signature(CallKind { kernel, collective, .. }: &CallKind) -> u64 {
    use CollectiveOp::*;
    let is_bare = collective.communicator.is_none() && collective.group.is_none();
    let shared = match collective.op {
        _ if is_bare => (None, None, Some(kernel)),
        Send | Recv | SendRecv => (None, None, None),
        AllReduce | Broadcast | Reduce => (Some(collective.op), collective.bytes, None),
        op => (Some(op), None, None),
    };
    FixedState::default().hash_one(shared)
}

/// Gathers the streams whose calls keep ending together, and gives those calls their slots.
fn cluster(ranks: &[Rank], lanes: Vec<Lane>) -> Vec<Vec<Lane>> {
    let mut clusters = Vec::<(Unnumbered, Vec<Lane>)>::new();
    for mut lane in lanes {
        let own = Unnumbered::new(ranks, &lane);
        let is_near = |reference: &Unnumbered| ranks[reference.rank].shares_a_clock_with(&ranks[own.rank]);
        // The lanes come by rank, so a cluster that has one of this rank has it last.
        let open =
            || (0..clusters.len()).filter(|&index| clusters[index].1.last().map(|last| last.rank) != Some(lane.rank));
        let near = open().rev().filter(|&index| is_near(&clusters[index].0)).take(STREAMS_TRIED);
        let far = open().filter(|&index| !is_near(&clusters[index].0)).take(FAR_STREAMS_TRIED);
        let paired = |index: usize| {
            let reference = &clusters[index].0;
            let pairing = by_time::pair(&reference.endings, &own.endings, is_near(reference))?;
            (pairing.spread_percent <= MAX_SPREAD_PERCENT).then_some((index, pairing))
        };
        let closeness =
            |(_, pairing): &(usize, by_time::Pairing)| (pairing.spread_percent, Reverse(pairing.pairs.len()));
        let best =
            near.filter_map(paired).min_by_key(closeness).or_else(|| far.filter_map(paired).min_by_key(closeness));
        match best {
            Some((index, pairing)) => {
                own.take_slots(&mut lane, &clusters[index].0, &pairing.pairs);
                clusters[index].1.push(lane);
            }
            None => clusters.push((Unnumbered::open(ranks, &mut lane, 0), vec![lane])),
        }
    }
    clusters.into_iter().map(|(_, lanes)| lanes).collect()
}
