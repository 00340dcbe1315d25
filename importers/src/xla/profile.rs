//! Turns the events of either file into one process.

use std::collections::BTreeSet;
use std::fmt::Write;

use foldhash::HashMap;
use gputrace_core::{Category, Detail, Error, LossReason, Notice, Op, OpKind, Owner, Queue, ThreadId, Track, to_text};

use super::event::{Event, Stat};
use super::scope::{self, Source};
use super::{gpu, host};
use crate::input::{NOTHING_LEFT, Refusal};
use crate::staging::{Staging, Template, TemplateId, op};

/// Times beyond this are damage. Three of them can still be added.
pub const MAX_NS: i64 = 1 << 61;

/// XLA's word for the host or a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plane {
    Host,
    Gpu(u32),
    Tpu,
}

impl Plane {
    /// The name may follow that of a host or a job.
    pub fn named(name: &str) -> Option<Self> {
        if name.ends_with("/host:CPU") {
            return Some(Self::Host);
        }
        match name.rsplit_once("/device:")?.1.split_once(':')? {
            ("GPU", rest) => rest.split(' ').next()?.parse().ok().map(Self::Gpu),
            ("TPU", _) => Some(Self::Tpu),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Thread(ThreadId),
    Stream(Queue),
}

pub struct Profile {
    pub staging: Staging,
    pub is_whole: bool,
    /// The start and the duration of the earliest GPU operation. Both files of a run have the same.
    pub first_op: Option<(i64, i64)>,
}

#[derive(Default)]
pub struct ProfileBuilder {
    pub staging: Staging,
    pub has_tpu: bool,
    /// By all that tells events apart but their times and serial numbers. `None` for those that are not kept.
    templates: HashMap<(Lane, String), Option<TemplateId>>,
    key: String,
    first_op: Option<(i64, i64)>,
    used_devices: BTreeSet<u32>,
}

impl ProfileBuilder {
    /// `None` for the lines that a viewer derives from the streams, such as "XLA Ops", which would count twice.
    pub fn lane(&mut self, plane: Plane, id: u32, name: &str) -> Option<Lane> {
        match plane {
            Plane::Host => {
                // Perfetto's ids are positive and signed.
                let thread = ThreadId(if id as i32 > 0 { id } else { id >> 2 | 1 << 30 });
                if !name.is_empty() {
                    self.staging.owners.insert(Owner::Thread(thread), to_text(name.as_bytes()));
                }
                Some(Lane::Thread(thread))
            }
            Plane::Gpu(device) if name.is_empty() || name.starts_with("Stream #") => {
                Some(Lane::Stream(Queue { device, stream: id }))
            }
            Plane::Gpu(_) | Plane::Tpu => None,
        }
    }

    /// `source` numbers the instruction that it belongs to, and gives what is known of that.
    pub fn add<'a>(&mut self, lane: Lane, event: &Event<'_, '_>, source: Option<(usize, &dyn Fn() -> Source<'a>)>) {
        if !(-MAX_NS..MAX_NS).contains(&event.start_ns) || !(0..MAX_NS).contains(&event.duration_ns) {
            return self.staging.lose(LossReason::Damaged, 1);
        }
        if host::is_internal(event) {
            return self.staging.memory.extend(host::memory(event));
        }
        let mut key = (lane, std::mem::take(&mut self.key));
        write_key(&mut key.1, event, source.map(|(number, _)| number));
        let template = match self.templates.get(&key) {
            Some(&known) => known,
            None => {
                let template = self.template(lane, event, source.map(|(_, describe)| describe()));
                self.templates.insert(key.clone(), template);
                template
            }
        };
        self.key = key.1;
        let Some(template) = template else { return };
        if matches!(lane, Lane::Stream(_)) && !host::is_overhead(event) {
            let times = (event.start_ns, event.duration_ns);
            self.first_op = Some(self.first_op.unwrap_or(times).min(times));
        }
        let correlation = event.number("correlation_id").unwrap_or(0);
        self.staging.records.push(template, event.start_ns, event.start_ns + event.duration_ns, correlation);
    }

    fn template(&mut self, lane: Lane, event: &Event<'_, '_>, source: Option<Source<'_>>) -> Option<TemplateId> {
        let mut args = event.args();
        let own_name;
        let (track, name, detail) = match lane {
            _ if host::is_overhead(event) => {
                (Track::Process(Category::Overhead), event.name, Detail::Other { category: Category::Overhead })
            }
            Lane::Thread(thread) => {
                let (name, detail) = host::describe(event);
                (Track::Thread(thread), name, detail)
            }
            Lane::Stream(queue) => {
                // AMD's symbols for kernels end so.
                let event = &Event { name: event.name.trim_end_matches(".kd"), ..*event };
                let kind = gpu::op_kind(event)?;
                let capture = scope::capture(event, kind, source, &mut args);
                self.used_devices.insert(queue.device);
                let op = Op { graph: gpu::graph_node(event), capture, ..op(kind) };
                // As in a recording, so that `diff` pairs them.
                own_name = matches!(kind, OpKind::Memcpy(_) | OpKind::Memset { .. }).then(|| kind.name(None));
                (Track::Stream(queue), own_name.as_deref().unwrap_or(event.name), Detail::Op(op))
            }
        };
        let records = &mut self.staging.records;
        let name = records.name(name, || to_text(name.as_bytes()));
        let args = records.typed_args(args);
        Some(records.template(Template { track, name, detail, args }))
    }

    /// `fault` is why the file ended early.
    pub fn finish(self, name: &str, fault: Option<String>) -> Result<Profile, Refusal> {
        let mut staging = self.staging;
        let is_whole = fault.is_none();
        match fault {
            _ if self.has_tpu && self.first_op.is_none() => {
                let remedy = "gputrace reads only the work of GPUs: open it in XProf.";
                return Err(Refusal::NotATrace(Error::new(format!("{name} is the profile of a TPU"), remedy)));
            }
            Some(fault) if staging.is_empty() => {
                return Err(Refusal::Unusable(Error::new(format!("{name}: {fault}"), NOTHING_LEFT)));
            }
            Some(fault) => {
                let error = Error::new(format!("{name}: {fault}"), "Copy or export it again.");
                staging.notices.push(Notice::failure(error));
            }
            None if self.first_op.is_none() => return Err(no_gpu_work(name, &staging.notices)),
            None => {}
        }
        staging.memory.retain(|sample| self.used_devices.contains(&sample.device));
        staging.projects_ranges = true;
        staging.process.name = "python".into();
        staging.process.imported_from = Some("XLA".into());
        // To Perfetto, process 0 is the system's idle task.
        staging.process.pid = staging.process.pid.max(1);
        Ok(Profile { staging, is_whole, first_op: self.first_op })
    }
}

fn no_gpu_work(name: &str, notices: &[Notice]) -> Refusal {
    let why = notices.first().map(|notice| format!(" ({})", notice.problem)).unwrap_or_default();
    Refusal::NotATrace(Error::new(
        format!("{name} is a profile from JAX or TensorFlow with no GPU work{why}"),
        "Check that the program ran on a GPU, and that its profiler could load CUPTI or ROCm's tracer.",
    ))
}

fn write_key(key: &mut String, event: &Event<'_, '_>, source: Option<usize>) {
    key.clear();
    key.push(if event.duration_ns == 0 { 'i' } else { 'x' });
    key.push(if event.stat("correlation_id").is_some() { 'c' } else { '-' });
    key.push_str(event.name);
    for (name, stat) in event.shared_stats() {
        key.extend(["\0", name, "\0"]);
        // A string takes any write.
        let _ = match stat {
            Stat::Integer(number) => write!(key, "{number}"),
            Stat::Float(number) => write!(key, "{}", number.to_bits()),
            Stat::Text(text) => key.write_str(text),
        };
    }
    if let Some(source) = source {
        let _ = write!(key, "\0{source}");
    }
}
