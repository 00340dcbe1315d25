//! Which stacks hold the allocator's memory: now, and as of its peaks.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::pytorch::holders;
use gputrace_core::{Activity, Category, Event, Sinks, Stack, StackId, Text, Timestamp, Track, Value};
use gputrace_stacks::Catalog;

/// A peak that is higher than the last by one part in this many is told at once, so that growth shows in a short run.
const NOTABLE_RISE: u64 = 16;
const MAX_WAITING: usize = 128;
const LINES_SHOWN: usize = 16;

#[derive(Clone, Default)]
pub struct Snapshot {
    at: Timestamp,
    allocated: u64,
    bytes_by_stack: Vec<(StackId, u64)>,
    /// If a request failed, its stack.
    failure: Option<Option<StackId>>,
}

/// One device's.
#[derive(Default)]
pub struct Holders {
    now: Snapshot,
    places: HashMap<StackId, usize>,
    /// The place of each block's stack, by its address.
    blocks: HashMap<usize, usize>,
    /// The highest since the last were taken. It is copied only once memory falls again.
    peak: Snapshot,
    highest_told: u64,
    waiting: Vec<Snapshot>,
}

impl Holders {
    pub fn allocate(&mut self, at: Timestamp, address: usize, bytes: u64, allocated: u64, stack: Option<StackId>) {
        (self.now.at, self.now.allocated) = (at, allocated);
        let Some(stack) = stack else { return };
        let place = *self.places.entry(stack).or_insert(self.now.bytes_by_stack.len());
        if place == self.now.bytes_by_stack.len() {
            self.now.bytes_by_stack.push((stack, 0));
        }
        self.now.bytes_by_stack[place].1 += bytes;
        self.blocks.insert(address, place);
    }

    pub fn free(&mut self, at: Timestamp, address: usize, bytes: u64, allocated: u64) {
        self.note_peak();
        if self.peak.allocated > self.highest_told + self.highest_told / NOTABLE_RISE {
            self.tell_peak();
        }
        (self.now.at, self.now.allocated) = (at, allocated);
        if let Some(place) = self.blocks.remove(&address) {
            let held = &mut self.now.bytes_by_stack[place].1;
            *held = held.saturating_sub(bytes);
        }
    }

    pub fn fail(&mut self, at: Timestamp, allocated: u64, stack: Option<StackId>) {
        self.tell(Snapshot { at, allocated, failure: Some(stack), ..self.now.clone() });
    }

    /// Those since the last time. Any part of a trace thus has the highest of its own peaks.
    pub fn take(&mut self) -> Vec<Snapshot> {
        self.note_peak();
        self.tell_peak();
        self.peak.allocated = 0;
        std::mem::take(&mut self.waiting)
    }

    fn note_peak(&mut self) {
        if self.now.allocated > self.peak.allocated {
            (self.peak.at, self.peak.allocated) = (self.now.at, self.now.allocated);
            self.peak.bytes_by_stack.clone_from(&self.now.bytes_by_stack);
        }
    }

    fn tell_peak(&mut self) {
        if self.waiting.last().is_none_or(|last| last.at != self.peak.at) {
            self.highest_told = self.highest_told.max(self.peak.allocated);
            self.tell(self.peak.clone());
        }
    }

    /// A program that fails again and again keeps its first failures and its last.
    fn tell(&mut self, snapshot: Snapshot) {
        if self.waiting.len() == MAX_WAITING {
            self.waiting.remove(MAX_WAITING / 2);
        }
        self.waiting.push(snapshot);
    }
}

/// The program's own line, and the one in a library that it led to.
type Lines = (Text, Option<Text>);

/// Names the stacks of snapshots, on the writer's thread.
pub struct LineNames {
    catalog: Catalog,
    known: HashMap<StackId, Option<Lines>>,
}

impl LineNames {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, known: HashMap::default() }
    }

    pub fn record(&mut self, sinks: &Sinks, device: u32, snapshot: &Snapshot) {
        let mut by_line = HashMap::<Lines, u64>::default();
        for &(stack, bytes) in snapshot.bytes_by_stack.iter().filter(|(_, bytes)| *bytes > 0) {
            if let Some(lines) = self.lines(stack) {
                *by_line.entry(lines).or_default() += bytes;
            }
        }
        let mut held = Vec::from_iter(by_line.into_iter().map(|(lines, bytes)| (Reverse(bytes), lines)));
        held.sort_unstable();
        let row = |(Reverse(bytes), (own, library)): (Reverse<u64>, Lines)| {
            Value::List(
                [Value::Unsigned(bytes), Value::Text(own)].into_iter().chain(library.map(Value::Text)).collect(),
            )
        };
        let failed_line = snapshot.failure.flatten().and_then(|stack| self.lines(stack));
        if held.is_empty() && failed_line.is_none() {
            return;
        }
        let mut args = vec![
            (holders::ALLOCATED, Value::Unsigned(snapshot.allocated)),
            (holders::LINES, Value::List(held.into_iter().take(LINES_SHOWN).map(row).collect())),
        ];
        if let Some((line, _)) = failed_line {
            args.push((holders::LINE, Value::Text(line)));
        }
        sinks.collector.record(&Event::Activity(Activity {
            category: Category::Resource,
            name: if snapshot.failure.is_some() { holders::AT_A_FAILURE } else { holders::AT_A_PEAK },
            track: Track::Device(device, Category::Resource),
            start: snapshot.at,
            end: snapshot.at,
            args: &args,
        }));
    }

    fn lines(&mut self, id: StackId) -> Option<Lines> {
        self.known.entry(id).or_insert_with(|| lines_of(&*self.catalog.get(id)?)).clone()
    }
}

fn lines_of(stack: &Stack) -> Option<Lines> {
    let own = stack.line()?;
    let innermost = stack.model_frames().next_back()?.line().filter(|line| **line != *own);
    Some((own, innermost.map(Text::from)))
}
