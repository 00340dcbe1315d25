//! The Chrome JSON that torch.profiler writes, on NVIDIA or AMD, old or new.

mod ahead;
mod args;
mod collectives;
mod event;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

use gputrace_core::{Annotation, Category, Detail, Device, Error, Notice, Owner, Process, Text, ThreadId, Track};
use serde::Deserialize;

use super::scalar::Whole;
use super::stream::{JsonStream, Stop, parse};
use crate::staging::{MemorySample, Staging, Template};
use collectives::DistributedInfo;
use event::{Event, Kind};
use rows::{Row, Rows, rank_in_name};

const MAX_UNREAD_KINDS: usize = 8;
/// PyTorch's `DeviceType`, for CUDA and HIP.
const GPU_DEVICE_TYPES: [i64; 2] = [1, 6];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceProperties {
    id: Whole,
    name: String,
    total_global_mem: Whole,
    num_sms: Whole,
}

/// What `gputrace export` adds, so that an incomplete or a sampled trace stays so.
#[derive(Deserialize)]
struct Exported {
    missing: Vec<String>,
    sampled_one_in: Option<u32>,
}

pub struct PyTorch {
    /// What the file says beside its events.
    staging: Staging,
    distributed: DistributedInfo,
    rows: Rows,
    operator_domain: Text,
    python_domain: Text,
    /// By pid and tid; a process's own has no tid.
    given_names: BTreeMap<(u32, Option<ThreadId>), Text>,
    unread: BTreeMap<Text, u64>,
    pub has_schema: bool,
    /// The profiler writes the span of its own window after all else.
    pub saw_last_event: bool,
}

impl Default for PyTorch {
    fn default() -> Self {
        Self {
            staging: Staging::default(),
            distributed: DistributedInfo::default(),
            rows: Rows::default(),
            operator_domain: Annotation::OPERATOR.into(),
            python_domain: Annotation::PYTHON.into(),
            given_names: BTreeMap::new(),
            unread: BTreeMap::new(),
            has_schema: false,
            saw_last_event: false,
        }
    }
}

impl PyTorch {
    /// Takes the event that `text` begins with, and returns its length.
    #[inline]
    pub fn take(&mut self, text: &str) -> Option<usize> {
        parse(text, |mut event| self.add(&mut event))
    }

    /// Takes any number of the events that `text` begins with, and returns their length.
    pub fn take_many(&mut self, text: &str, other_cores: usize) -> usize {
        ahead::take_many(text, other_cores, |event| self.add(event))
    }

    /// Reads or skips one of the members beside the events.
    pub fn read_member(&mut self, key: &str, json: &mut JsonStream<'_>) -> Result<(), Stop> {
        let Staging { process, base_ns, notices, .. } = &mut self.staging;
        match key {
            "schemaVersion" => {
                json.skip()?;
                self.has_schema = true;
            }
            "baseTimeNanoseconds" => *base_ns = json.value()?.map_or(0, |Whole(ns)| ns.min(1 << 62) as i64),
            "distributedInfo" => self.distributed = json.value()?.unwrap_or_default(),
            "host_name" => process.host = json.value()?.unwrap_or_default(),
            "deviceProperties" => {
                let device = |properties: DeviceProperties| Device {
                    id: properties.id.0 as u32,
                    name: properties.name,
                    compute_units: properties.num_sms.0 as u32,
                    memory_bytes: properties.total_global_mem.0,
                    ..Device::default()
                };
                process.devices = json.value::<Vec<_>>()?.unwrap_or_default().into_iter().map(device).collect();
            }
            "WARNING" | "ERROR" => {
                let log = json.value::<Vec<String>>()?.unwrap_or_default();
                if log.iter().any(|line| line.contains("Exceeded max GPU buffer count")) {
                    let problem = "torch.profiler ran out of buffers and stopped tracing the GPU";
                    notices
                        .push(Notice::failure(Error::new(problem, "Profile fewer steps, or use `gputrace record`.")));
                }
            }
            "gputrace" => {
                if let Some(Exported { missing, sampled_one_in }) = json.value()? {
                    process.sampled_one_in = sampled_one_in;
                    for what in missing {
                        notices.push(Notice::failure(Error::new(what, "Record it again.")));
                    }
                }
            }
            _ => json.skip()?,
        }
        Ok(())
    }

    /// `None` if the event lacks what its kind needs.
    #[inline]
    fn add(&mut self, event: &mut Event<'_>) -> Option<()> {
        let is_instant = match event.ph.raw() {
            "X" => false,
            "i" | "I" => true,
            "M" => {
                self.note_name(event);
                return Some(());
            }
            "B" | "b" => {
                self.leave_unread(event);
                return Some(());
            }
            _ => return Some(()),
        };
        let thread = Track::Thread(event.thread());
        let annotation = |domain: Option<&Text>| Annotation { domain: domain.cloned(), ..Annotation::default() };
        let other = |category| Detail::Other { category };
        let (track, detail) = match event.kind() {
            Kind::Window => {
                self.saw_last_event = true;
                return Some(());
            }
            _ if is_instant && event.name.raw() == "[memory]" => {
                self.add_memory(event);
                return Some(());
            }
            Kind::Unknown => {
                if !is_instant {
                    self.leave_unread(event);
                }
                return Some(());
            }
            Kind::Kernel => (Track::Stream(event.queue()), event.kernel()),
            Kind::Memcpy => (Track::Stream(event.queue()), event.memcpy()),
            Kind::Memset => (Track::Stream(event.queue()), event.memset()),
            Kind::Projection => (Track::StreamRanges(event.queue(), 0), Detail::GpuRange(annotation(None))),
            Kind::Sync => (Track::Device(event.queue().device, Category::Sync), other(Category::Sync)),
            Kind::Overhead => (Track::Process(Category::Overhead), other(Category::Overhead)),
            Kind::Call => (thread, event.call()),
            _ if is_instant => (thread, Detail::Mark(annotation(None))),
            Kind::Range => (thread, Detail::Range(annotation(None))),
            Kind::Operator if event.name.raw().starts_with("ProfilerStep#") => {
                (thread, Detail::Range(annotation(None)))
            }
            Kind::Operator => (thread, Detail::Range(annotation(Some(&self.operator_domain)))),
            Kind::Python => (thread, Detail::Range(annotation(Some(&self.python_domain)))),
        };
        let start = event.ts.microseconds_as_ns()?;
        let duration = if is_instant { 0 } else { event.dur.microseconds_as_ns()? };
        let correlation = event.args.correlation.number().unwrap_or(0);
        let (row, is_first) = self.rows.note(event.pid.raw(), || event.pid.number());
        row.note_slice(track, &detail, correlation, start);
        if is_first {
            let given = event.args.custom.iter().find(|(name, _)| name == "rank");
            let in_pid = || rank_in_name(event.pid.raw());
            row.rank = given.and_then(|(_, rank)| rank.parse().ok()).or_else(in_pid).or(row.rank);
        }
        let records = &mut row.staging.records;
        if let Detail::Op(_) = detail {
            records.add_own_args(start, correlation, collectives::take_numbers(&mut event.args.custom));
        }
        let name = records.name(event.real_name().raw(), || event.real_name().text());
        let args = records.args(&event.args.custom);
        records.add(Template { track, name, detail, args }, start, start + duration, correlation);
        Some(())
    }

    /// The reserved bytes, since those are what the process holds from the driver.
    fn add_memory(&mut self, event: &Event<'_>) {
        if let Some(device_type) = event.args.device_type.number()
            && GPU_DEVICE_TYPES.contains(&device_type)
            && let Some(at) = event.ts.microseconds_as_ns()
            && let Some(device) = event.args.device_id.number()
            && let Some(bytes) = event.args.reserved.number()
        {
            let row = self.rows.get(event.pid.raw(), || event.pid.number());
            let allocated = event.args.custom.iter().find(|(name, _)| name == "Total Allocated");
            let allocated = allocated.and_then(|(_, bytes)| bytes.parse().ok());
            row.staging.memory.push(MemorySample { at, device, bytes, allocated });
        }
    }

    fn note_name(&mut self, event: &Event<'_>) {
        let thread = match event.name.raw() {
            "process_name" => None,
            "thread_name" => Some(event.thread()),
            _ => return,
        };
        if thread.is_none()
            && let Some(rank) = rank_in_name(event.args.name.raw())
        {
            self.rows.get(event.pid.raw(), || event.pid.number()).rank.get_or_insert(rank);
        }
        if let Some(pid) = event.pid.number() {
            self.given_names.insert((pid, thread), event.args.name.text());
        }
    }

    fn leave_unread(&mut self, event: &Event<'_>) {
        let kind = if event.cat.is_missing() { "none".into() } else { event.cat.text() };
        let has_room = self.unread.len() < MAX_UNREAD_KINDS || self.unread.contains_key(&kind);
        *self.unread.entry(if has_room { kind } else { "others".into() }).or_default() += 1;
    }

    /// Several, if the file holds several ranks.
    pub fn finish(mut self) -> Vec<Staging> {
        if !self.unread.is_empty() {
            let kinds: Vec<_> = self.unread.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
            let problem = format!("events of these categories were left out: {}", kinds.join(", "));
            self.staging.notices.push(Notice::warning(Error::new(problem, "See them in the original file.")));
        }
        let all = std::mem::take(&mut self.rows).into_processes();
        let named_rank = |rows: &[Row]| rows.iter().find_map(|row| row.rank);
        let has_names = all.iter().any(|rows| named_rank(rows).is_some());
        let is_alone = all.iter().filter(|rows| rows.iter().any(Row::has_work)).count() <= 1;
        let mut processes = Vec::new();
        for (rows, index) in all.into_iter().zip(0..) {
            let rank = match self.distributed.rank {
                Some(Whole(rank)) if is_alone => Some(rank as u32),
                _ if is_alone || has_names => named_rank(&rows),
                _ => rows.iter().any(Row::has_work).then_some(index),
            };
            processes.push(self.join(rows, rank));
        }
        // Ranks that have the same GPU are on different hosts, whatever the first of their files said.
        let gpus = Vec::from_iter(processes.iter().flat_map(|one| one.records.devices()));
        if BTreeSet::from_iter(&gpus).len() < gpus.len() {
            for one in &mut processes {
                one.process.host.clear();
            }
        }
        if let Some(first) = processes.first_mut() {
            first.absorb(self.staging);
        }
        processes
    }

    fn join(&self, rows: Vec<Row>, rank: Option<u32>) -> Staging {
        let pid = rows.iter().find(|row| row.has_threads).and_then(|row| row.pid).unwrap_or(0);
        let mut rows = rows.into_iter().map(|row| row.staging);
        let mut staging = rows.next().unwrap_or_default();
        for row in rows {
            staging.absorb(row);
        }
        staging.records.rewrite_op_args(|args| collectives::describe(args, rank, &self.distributed));
        staging.base_ns = self.staging.base_ns;
        staging.process = Process {
            // To Perfetto, process 0 is the system's idle task.
            pid: pid.max(1),
            name: "python".into(),
            rank,
            world_size: self.distributed.world_size.and_then(|Whole(size)| size.try_into().ok()),
            imported_from: Some(super::PYTORCH.into()),
            ..self.staging.process.clone()
        };
        for (&(_, thread), name) in
            self.given_names.range((pid, None)..).take_while(|((own, _), _)| *own == pid && pid > 0)
        {
            match thread {
                Some(thread) => drop(staging.owners.insert(Owner::Thread(thread), name.clone())),
                None => staging.process.name = name.to_string(),
            }
        }
        staging
    }
}
