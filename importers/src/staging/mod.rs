//! Holds one process's events, which files give in no order, and makes batches of them as a recording would.

mod allocations;
mod custom_args;
mod details;
mod launches;
mod order;
mod packed_rows;
mod projection;
mod records;
mod templates;
mod times;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::mpsc;
use std::thread;

use foldhash::HashMap;
use gputrace_core::{
    Batch, Detail, EndMarker, Error, LossReason, Losses, MAX_RANGE_DEPTH, Notice, OpenSlice, Owner, Process,
    ProcessKey, Result, Sample, Slice, Text, Timestamp, Track, digest,
};

pub use allocations::{MemoryChange, MemorySample, memory_in_use};
pub use custom_args::{ArgsId, args_from_json, parse_value};
pub use details::{call_detail, op};
pub use order::NEVER;
use order::Record;
pub use packed_rows::PackedRows;
use projection::Projector;
pub use records::Records;
use records::timestamp;
pub use templates::{NameId, Template, TemplateId};

const BATCH_SLICES: usize = 1 << 14;
/// Keeps a batch of very long names or arguments within what a segment may hold.
const BATCH_TEXT_BYTES: usize = 16 << 20;
const MAX_OPEN_RESTATED: usize = 256;

/// A record that has begun. They are ordered as they end, children first.
type Begun = Reverse<(i64, Reverse<i64>, TemplateId, Record)>;

/// An importer fills the public fields as it reads.
#[derive(Default)]
pub struct Staging {
    pub process: Process,
    /// Added to every time.
    pub base_ns: i64,
    pub records: Records,
    pub owners: BTreeMap<Owner, Text>,
    pub notices: Vec<Notice>,
    pub memory: Vec<MemorySample>,
    /// Whether the ranges are to be drawn over their GPU work. If not, the file may have such slices of its own.
    pub projects_ranges: bool,
    pub lost: Losses,
}

impl Staging {
    pub fn is_empty(&self) -> bool {
        self.records.first_ns().is_none()
    }

    pub fn lose(&mut self, reason: LossReason, count: u64) {
        if count > 0 {
            self.lost.add(reason, count);
        }
    }

    /// Takes in the events and the notices of another part of the same process.
    pub fn absorb(&mut self, mut other: Self) {
        self.records.absorb(other.records);
        self.memory.append(&mut other.memory);
        self.notices.append(&mut other.notices);
        for (&reason, &count) in other.lost.iter() {
            self.lose(reason, count);
        }
    }

    /// Each slice stands in the batch in which it ends, and is restated as open in those before.
    pub fn for_each_batch(mut self, visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let Some(first_ns) = self.records.first_ns() else { return Ok(()) };
        let unmatched_ops = self.join();
        self.memory.sort_unstable_by_key(|sample| Reverse(*sample));

        let mut not_begun = self.records.take_sorted().peekable();
        let first_ns = not_begun.peek().map_or(first_ns.max(0), |first| first.start);
        self.describe_process(first_ns);
        let mut begun = BinaryHeap::<Begun>::new();
        let mut projection_ends = HashMap::default();
        let mut until = first_ns;
        let mut number = 0;
        while number == 0 || not_begun.peek().is_some() || !begun.is_empty() {
            let mut slices = Vec::with_capacity(BATCH_SLICES);
            let mut text_bytes = 0;
            while slices.len() < BATCH_SLICES && text_bytes < BATCH_TEXT_BYTES {
                while let Some(mut record) =
                    not_begun.next_if(|next| begun.peek().is_none_or(|first| next.start <= first.0.0))
                {
                    if !self.projects_ranges {
                        self.set_projection_depth(&mut record, &mut projection_ends);
                    }
                    let kind = self.records.templates.without_args(record.template);
                    begun.push(Reverse((record.end, Reverse(record.start), kind, record)));
                }
                let Some(Reverse((.., record))) = begun.pop() else { break };
                until = until.max(if record.end == NEVER { record.start } else { record.end });
                let slice = self.records.slice(&record, self.base_ns);
                text_bytes += slice.name.len() + self.records.args_bytes(&record);
                slices.push(slice);
            }
            number += 1;
            let is_last = not_begun.peek().is_none() && begun.is_empty();
            let mut batch = self.batch(number, slices, &begun, if is_last { NEVER } else { until });
            if is_last {
                let at = self.time(until);
                for (&reason, &count) in self.lost.iter() {
                    batch.slices.push(Slice::lost(reason, count, at, at));
                }
                batch.summary = Some(EndMarker { at, unmatched_ops, ..EndMarker::default() });
            }
            visit(batch)?;
        }
        Ok(())
    }

    /// The same, but another thread makes each batch while the one before is visited.
    pub fn for_each_batch_ahead(self, visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let mut unmade = Some(self);
        thread::scope(|scope| {
            let (made, batches) = mpsc::sync_channel(0);
            let unmade = &mut unmade;
            // The error only stops it, once the visits have failed.
            let mut send = move |batch| made.send(batch).map_err(|_| Error::new("", ""));
            let make = move || unmade.take().map(|staging| staging.for_each_batch(&mut send));
            let _ = thread::Builder::new().spawn_scoped(scope, make);
            batches.into_iter().try_for_each(&mut *visit)
        })?;
        unmade.map_or(Ok(()), |staging| staging.for_each_batch(visit))
    }

    /// Returns how many operations have no call.
    fn join(&mut self) -> u64 {
        let has_ranges =
            self.records.templates.all().iter().any(|template| matches!(template.detail, Detail::Range(_)));
        let mut projector = Projector::new(self.projects_ranges && has_ranges);
        let unmatched = launches::join(&mut self.records, &mut projector);
        projector.finish(&mut self.records);
        self.lose(LossReason::Untimed, unmatched.untimed);
        if unmatched.launches > 0 {
            self.notices.push(Notice::warning(Error::new(
                format!(
                    "the file has no kernel for {} of its launches, in {}",
                    unmatched.launches,
                    self.process.title()
                ),
                "Those were captured into a graph, ran after the profiler had stopped, or were dropped by it.",
            )));
        }
        unmatched.ops
    }

    fn batch(&mut self, number: u64, slices: Vec<Slice>, begun: &BinaryHeap<Begun>, until: i64) -> Batch {
        let mut batch = Batch { process: self.process.clone(), number, slices, ..Batch::default() };
        let mut open = Vec::from_iter(begun.iter().map(|Reverse((.., record))| record));
        open.retain(|record| self.records.templates.get(record.template).track.thread().is_some());
        open.sort_by_key(|&record| (record.start, Reverse(record)));
        for record in open.into_iter().take(MAX_OPEN_RESTATED) {
            let slice = Slice { end: None, ..self.records.slice(record, self.base_ns) };
            batch.open.push(OpenSlice { slice, range: None });
        }
        while let Some(sample) = self.memory.pop_if(|sample| sample.at <= until) {
            let held = Sample::memory(sample.device, self.time(sample.at), sample.bytes);
            if let Some(bytes) = sample.allocated {
                let gauge = gputrace_core::Gauge::Named(gputrace_core::pytorch::ALLOCATED.into());
                batch.samples.push(Sample { gauge, value: bytes as f64, ..held });
            }
            batch.samples.push(held);
        }
        for owner in Owner::all_in(&batch.slices) {
            if let Some(name) = self.owners.get(&owner) {
                batch.names.push((owner, name.clone()));
            }
        }
        batch.notices = self.notices.clone();
        batch
    }

    /// `open_ends` has the ends of the projections that are open on each stream.
    #[inline]
    fn set_projection_depth(&self, record: &mut Record, open_ends: &mut HashMap<Track, Vec<i64>>) {
        if let track @ Track::StreamRanges(..) = self.records.templates.get(record.template).track {
            let ends = open_ends.entry(track).or_default();
            while ends.pop_if(|end| *end <= record.start).is_some() {}
            record.count = ends.len().min(MAX_RANGE_DEPTH) as u32;
            ends.push(record.end);
        }
    }

    fn describe_process(&mut self, first_ns: i64) {
        self.base_ns = self.base_ns.max(first_ns.saturating_neg());
        self.process.clock.began = self.time(first_ns);
        let used = self.records.devices();
        self.process.devices.retain(|device| used.contains(&device.id));
        // From the content, so that a file which is given twice counts once.
        let Process { pid, rank, host, .. } = &self.process;
        let identity = [u64::from(*pid), rank.map_or(u64::MAX, u64::from), self.base_ns as u64, self.records.digest];
        self.process.key = ProcessKey(digest(identity.into_iter().chain(host.bytes().map(u64::from))));
    }

    fn time(&self, ns: i64) -> Timestamp {
        timestamp(ns, self.base_ns)
    }
}
