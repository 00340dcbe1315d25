//! The GPUs: when work runs, and when its records come out.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use gputrace_core::{Counters, GraphNode, OpKind, Queue, Timestamp};

use crate::{Faults, Setup};

const RECORDS_IN_A_BUFFER: usize = 64;
pub const NEVER: Timestamp = Timestamp(u64::MAX);

#[derive(Clone)]
pub struct Record {
    pub name: Arc<[u8]>,
    pub kind: OpKind,
    pub queue: Queue,
    pub start: Timestamp,
    pub end: Timestamp,
    pub correlation: u32,
    pub graph: Option<GraphNode>,
    pub counters: Option<Arc<Counters>>,
    /// How many launches it stands for.
    pub weight: u32,
}

pub struct Devices {
    rng: Rng,
    /// Apart from `rng`, so that when the flushes come does not change what runs.
    delivery_rng: Rng,
    faults: Faults,
    names: HashSet<Arc<[u8]>>,
    /// The start and the end of each stream's last work.
    streams: HashMap<Queue, (Timestamp, Timestamp)>,
    in_flight: Vec<Record>,
    delivered: VecDeque<Record>,
    dropped: u64,
    /// The earliest end of the finished work that the last flush held back.
    pub held_since: Option<Timestamp>,
}

impl Devices {
    pub fn new(setup: &Setup) -> Self {
        Self {
            rng: Rng::with_seed(setup.seed),
            delivery_rng: Rng::with_seed(!setup.seed),
            faults: setup.faults,
            names: HashSet::new(),
            streams: HashMap::new(),
            in_flight: Vec::new(),
            delivered: VecDeque::new(),
            dropped: 0,
            held_since: None,
        }
    }

    /// How long a call keeps the host.
    pub fn call_cost_ns(&mut self) -> u64 {
        self.rng.u64(1_000..3_000)
    }

    pub fn intern(&mut self, name: &[u8]) -> Arc<[u8]> {
        if let Some(known) = self.names.get(name) {
            return known.clone();
        }
        let name: Arc<[u8]> = name.into();
        self.names.insert(name.clone());
        name
    }

    /// Finds the start and the end of work that is launched at `launched`.
    pub fn schedule(&mut self, queue: Queue, launched: Timestamp, duration_ns: u64) -> (Timestamp, Timestamp) {
        let (last_start, last_end) = self.streams.get(&queue).copied().unwrap_or_default();
        // Most work follows on the very nanosecond, which is a trap of its own for Perfetto.
        let overlaps = self.faults.overlap && last_end != NEVER && self.rng.u8(..4) == 0;
        let free = if overlaps { Timestamp(self.rng.u64(last_start.0..=last_end.0)).plus(1) } else { last_end };
        let start = free.max(launched.plus(self.rng.u64(2_000..5_000)));
        let end = start.plus(duration_ns);
        self.streams.insert(queue, (start, end.max(last_end)));
        (start, end)
    }

    pub fn submit(&mut self, record: Record) {
        self.in_flight.push(record);
    }

    pub fn last_start(&self, queue: Queue) -> Timestamp {
        self.streams.get(&queue).map_or(Timestamp(0), |&(start, _)| start)
    }

    pub fn idle_at(&self) -> Timestamp {
        self.streams.values().map(|&(_, end)| end).max().unwrap_or_default()
    }

    pub fn take_delivered(&mut self, most: usize) -> Vec<Record> {
        let count = self.delivered.len().min(most);
        self.delivered.drain(..count).collect()
    }

    /// How many records were dropped since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// Delivers what has finished by `now`. A forced flush delivers the rest too, with no end.
    pub fn flush(&mut self, now: Timestamp, forced: bool) {
        self.held_since = None;
        let finished: Vec<_> = self.in_flight.extract_if(.., |record| record.end <= now).collect();
        for buffer in finished.chunks(RECORDS_IN_A_BUFFER) {
            let rng = &mut self.delivery_rng;
            let records = buffer.iter().cloned();
            if self.faults.drop_one_in > 0 && rng.u32(..self.faults.drop_one_in) == 0 {
                self.dropped += buffer.len() as u64;
            } else if self.faults.late && !forced && rng.u8(..3) == 0 {
                self.held_since = buffer.iter().map(|record| record.end).chain(self.held_since).min();
                self.in_flight.extend(records.rev());
            } else {
                self.delivered.extend(records);
            }
        }
        if forced {
            self.delivered.extend(self.in_flight.drain(..).map(|record| Record { end: NEVER, ..record }));
        }
    }
}
