//! One process under rocprofv3. Its records wait until the agents are known, since those may come after them.

use foldhash::HashMap;
use gputrace_core::{
    Annotation, Detail, Device, Direction, GraphNode, LossReason, Memcpy, MemoryKind, Op, OpKind, Queue, Track, Value,
};

use super::event::{Agent, Dispatch, Event, Host};
use crate::staging::{ArgsId, MemoryChange, PackedRows, Staging, Template, TemplateId, call_detail, memory_in_use, op};

pub const TOOL: &str = "rocprofv3";
pub const TRACE_KERNELS: &str =
    "Record with `rocprofv3 --kernel-trace` or `--runtime-trace`, and give all that it wrote.";
/// Older releases give a copy no stream.
const COPY_STREAM: u32 = u32::MAX;

/// The time and the address, and for an allocation its agent and size.
type AgentMemoryChange = (i64, u64, Option<(Agent, u64)>);

#[derive(Default)]
pub struct Run {
    /// Its reader fills in the process, the names of threads and the notices.
    pub staging: Staging,
    /// `None` for a CPU.
    pub agents: HashMap<u64, Option<Device>>,
    events: Vec<Event>,
    event_ids: HashMap<Event, usize>,
    /// Starts, durations, correlations and events.
    rows: PackedRows<4>,
    memory: Vec<AgentMemoryChange>,
}

impl Run {
    #[inline]
    pub fn add(&mut self, event: &Event, start: u64, end: u64, correlation: u64) {
        if start == 0 || end < start || end >> 62 != 0 {
            let reason = if let Event::Host { .. } = event { LossReason::Damaged } else { LossReason::Untimed };
            return self.staging.lose(reason, 1);
        }
        let duration = if let Event::Host { kind: Host::Mark, .. } = event { 0 } else { end - start };
        let event = self.event_id(event);
        self.rows.push([start as i64, duration as i64, correlation as i64, event as i64]);
    }

    /// A free names neither its agent nor its size.
    pub fn add_memory(&mut self, at: u64, address: u64, allocation: Option<(Agent, u64)>) {
        if at >> 62 == 0 {
            self.memory.push((at as i64, address, allocation));
        }
    }

    pub fn set_command(&mut self, program: &str) {
        self.staging.process.name = program.rsplit('/').next().unwrap_or_default().into();
    }

    pub fn has_dispatches(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Dispatch(_)))
    }

    /// Takes in another file of the same process.
    pub fn absorb(&mut self, mut other: Self) {
        let ids = Vec::from_iter(other.events.iter().map(|event| self.event_id(event)));
        for [start, duration, correlation, event] in other.rows.into_sorted() {
            self.rows.push([start, duration, correlation, ids[event as usize] as i64]);
        }
        self.agents.extend(other.agents);
        self.memory.append(&mut other.memory);
        self.staging.notices.append(&mut other.staging.notices);
        for (&reason, &count) in other.staging.lost.iter() {
            self.staging.lose(reason, count);
        }
        self.staging.process.pid = self.staging.process.pid.max(other.staging.process.pid);
    }

    pub fn finish(mut self) -> Staging {
        let events = std::mem::take(&mut self.events);
        let has_streams = events.iter().any(|event| matches!(event, Event::Dispatch(Dispatch { stream: 1.., .. })));
        let templates = Vec::from_iter(events.into_iter().map(|event| self.template(event, has_streams)));
        let mut previous = None;
        for row @ [start, duration, correlation, event] in std::mem::take(&mut self.rows).into_sorted() {
            // A file of counters repeats each dispatch for each counter, and a file may be given twice.
            if previous.replace(row) != Some(row) {
                self.staging.records.push(templates[event as usize], start, start + duration, correlation as u64);
            }
        }
        self.memory.sort_by_key(|&(at, address, _)| (at, address));
        self.memory.dedup();
        let change = |&(at, address, allocation): &AgentMemoryChange| {
            let allocation = match allocation {
                Some((agent, bytes)) => Some((self.gpu(agent)?, bytes)),
                None => None,
            };
            Some(MemoryChange { at, address, allocation })
        };
        let memory = memory_in_use(self.memory.iter().filter_map(change).collect());

        let mut staging = self.staging;
        staging.memory = memory;
        staging.projects_ranges = true;
        let process = &mut staging.process;
        if process.name.is_empty() {
            process.name = "program".into();
        }
        // To Perfetto, process 0 is the system's idle task.
        process.pid = process.pid.max(1);
        process.imported_from = Some(TOOL.into());
        process.devices = self.agents.into_values().flatten().collect();
        process.devices.sort_by(|a, b| (a.id, &a.name).cmp(&(b.id, &b.name)));
        process.devices.dedup_by_key(|device| device.id);
        staging
    }

    #[inline]
    fn event_id(&mut self, event: &Event) -> usize {
        if let Some(&id) = self.event_ids.get(event) {
            return id;
        }
        self.event_ids.insert(event.clone(), self.events.len());
        self.events.push(event.clone());
        self.events.len() - 1
    }

    /// The device that an agent is, if it is known to be a GPU.
    fn gpu(&self, agent: Agent) -> Option<u32> {
        match agent {
            Agent::Id(id) => Some(self.agents.get(&id)?.as_ref()?.id),
            Agent::Gpu(device) => Some(device),
            Agent::Cpu => None,
        }
    }

    /// Of an agent that must be a GPU. One that is not listed keeps its own number.
    fn device(&self, agent: Agent) -> u32 {
        self.gpu(agent).unwrap_or(if let Agent::Id(id) = agent { id as u32 } else { 0 })
    }

    fn template(&mut self, event: Event, has_streams: bool) -> TemplateId {
        let work = |kind, graph: Option<GraphNode>| Detail::Op(Op { graph, ..op(kind) });
        let mut args = ArgsId::NONE;
        let (track, name, detail) = match event {
            Event::Dispatch(Dispatch { name, agent, queue, stream, kernel_id, sgpr_count, shape, graph }) => {
                let mut numbers = vec![("queue_id", queue.into()), ("kernel_id", kernel_id)];
                if sgpr_count > 0 {
                    numbers.push(("sgpr_count", sgpr_count.into()));
                }
                let numbers = numbers.into_iter().map(|(name, number)| (name.into(), Value::Unsigned(number)));
                args = self.staging.records.typed_args(numbers.collect());
                let queue = Queue { device: self.device(agent), stream: if has_streams { stream } else { queue } };
                let name = gputrace_core::demangle(name.trim_end_matches(".kd").as_bytes());
                (Track::Stream(queue), name, work(OpKind::Kernel(shape), graph))
            }
            Event::Copy { from, to, direction, stream, bytes, graph } => {
                let (device, copy) = self.copy(from, to, direction, bytes);
                let queue = Queue { device, stream: if has_streams { stream } else { COPY_STREAM } };
                let kind = OpKind::Memcpy(copy);
                (Track::Stream(queue), kind.name(graph).into(), work(kind, graph))
            }
            Event::Host { kind, thread, name } => {
                let (track, detail) = match kind {
                    Host::Call => (Track::Thread(thread), call_detail(&name, None)),
                    Host::Mark => (Track::Thread(thread), Detail::Mark(Annotation::default())),
                    Host::Pushed => (Track::Thread(thread), Detail::Range(Annotation::default())),
                    Host::Started => (Track::Spans(thread), Detail::Range(Annotation::default())),
                };
                (track, name, detail)
            }
        };
        let records = &mut self.staging.records;
        let name = records.name(&name, || name.clone());
        records.template(Template { track, name, detail, args })
    }

    /// Also returns the device on whose track it lies.
    fn copy(&self, from: Agent, to: Agent, stated: Direction, bytes: u64) -> (u32, Memcpy) {
        let (from, to) = match stated {
            Direction::HostToDevice if self.agents.is_empty() => (None, Some(self.device(to))),
            Direction::DeviceToHost if self.agents.is_empty() => (Some(self.device(from)), None),
            Direction::DeviceToDevice if self.agents.is_empty() => (Some(self.device(from)), Some(self.device(to))),
            _ => (self.gpu(from), self.gpu(to)),
        };
        let direction = match (from, to) {
            (None, None) => Direction::HostToHost,
            (None, _) => Direction::HostToDevice,
            (_, None) => Direction::DeviceToHost,
            _ if from == to => Direction::DeviceToDevice,
            _ => Direction::PeerToPeer,
        };
        let [source, destination] = [from, to].map(|gpu| gpu.map_or(MemoryKind::Unknown, |_| MemoryKind::Device));
        let peers = from.zip(to).filter(|(from, to)| from != to).map(Into::into);
        (from.or(to).unwrap_or(0), Memcpy { bytes, direction, source, destination, peers })
    }
}
