//! Describes the tracks that one segment uses: process > threads, and process > GPU > streams.

use foldhash::{HashMap, HashSet};
use gputrace_core::{Batch, Gauge, Owner, Process, Sample, Text, ThreadId, Track, digest};
use gputrace_format::fields::{packet, track};
use gputrace_format::json;
use gputrace_format::v1::Category;
use gputrace_format::wire::Writer;

use super::packets::Packets;

// What a uuid stands for.
const PROCESS: u64 = 1;
const THREAD: u64 = 2;
const GPU: u64 = 3;
const GAUGE: u64 = 4;
const FACTS: u64 = 5;
const LANE: u64 = 6;
const NAMED_LANE: u64 = 7;

/// What a track stands for, as the importer is told.
#[derive(Clone, Copy)]
enum Holds<'a> {
    Slices(Track),
    /// Of that device.
    Samples(u32, &'a Gauge),
    /// Other tracks, or what the header has too.
    NothingToRead,
}

pub struct Tracks<'a> {
    process: &'a Process,
    names: &'a [(Owner, Text)],
    name_of: HashMap<Owner, &'a str>,
    described: HashSet<u64>,
}

impl<'a> Tracks<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let name_of = batch.names.iter().map(|(owner, name)| (*owner, &**name)).collect();
        Self { process: &batch.process, names: &batch.names, name_of, described: HashSet::default() }
    }

    pub fn describe_named_threads(&mut self, packets: &mut Packets<'_>) {
        for (owner, _) in self.names {
            if let Owner::Thread(thread) = owner {
                self.thread(*thread, packets);
            }
        }
    }

    pub fn thread(&mut self, thread: ThreadId, packets: &mut Packets<'_>) -> u64 {
        self.process(packets);
        let pid = self.process.pid;
        let name = self.name_of.get(&Owner::Thread(thread)).copied();
        self.describe(&[THREAD, thread.0.into()], Holds::Slices(Track::Thread(thread)), packets, |descriptor| {
            descriptor.message(track::THREAD, |fields| {
                fields.uint(track::PID, pid.into());
                fields.uint(track::TID, thread.0.into());
                if let Some(name) = name {
                    fields.bytes(track::THREAD_NAME, name.as_bytes());
                }
            });
        })
    }

    pub fn lane(&mut self, of: Track, first_batch: u64, lane: usize, packets: &mut Packets<'_>) -> u64 {
        let stream = |id: u32| match self.name_of.get(&Owner::Stream(id)) {
            Some(name) => format!("Stream {id} ({name})"),
            None => format!("Stream {id}"),
        };
        // A stream's ranges stand above it, outermost first, and what belongs to no stream stands last.
        let stream_rank = |id: u32, row: u32| (u64::from(id.min(1 << 22)) << 8) + u64::from(row.min(255));
        let (name, rank, identity) = match of {
            Track::Thread(thread) => ("Overlapping".into(), 0, [0, thread.0, 0, 0]),
            Track::Spans(thread) => ("Start/end ranges".into(), 0, [1, thread.0, 0, 0]),
            Track::Samples(thread) => ("Away from the GPU".into(), 0, [7, thread.0, 0, 0]),
            Track::Stream(q) => (stream(q.stream), stream_rank(q.stream, 255), [2, q.device, q.stream, 0]),
            Track::StreamRanges(q, depth) => {
                let name = format!("{} ranges, level {}", stream(q.stream), u64::from(depth) + 1);
                (name, stream_rank(q.stream, depth), [3, q.device, q.stream, depth])
            }
            Track::Device(id, category) => {
                let category = Category::from(category);
                (title(category).into(), i32::MAX as u64, [4, id, category as u32, 0])
            }
            Track::Process(category) => {
                let category = Category::from(category);
                (title(category).into(), 0, [5, category as u32, 0, 0])
            }
            Track::ComputeUnit { device, engine, unit } => {
                let rank = stream_rank(u32::MAX, 255) + stream_rank(engine.min(255), unit) + 1;
                (format!("SE {engine} CU {unit}"), rank, [6, device, engine, unit])
            }
        };
        let parent = match of {
            Track::Thread(thread) | Track::Spans(thread) | Track::Samples(thread) => self.thread(thread, packets),
            Track::Stream(queue) | Track::StreamRanges(queue, _) => self.gpu(queue.device, packets),
            Track::Device(device, _) | Track::ComputeUnit { device, .. } => self.gpu(device, packets),
            Track::Process(_) => self.process(packets),
        };
        let [a, b, c, d] = identity.map(u64::from);
        // Perfetto keeps the first name of a track, so a stream that is renamed goes on in a new row.
        let name_digest = digest(name.bytes().map(u64::from));
        self.describe(
            &[LANE, a, b, c, d, name_digest, first_batch, lane as u64],
            Holds::Slices(of),
            packets,
            |descriptor| {
                child(descriptor, parent, &name);
                descriptor.uint(track::ORDER_RANK, rank);
                descriptor.uint(track::MERGE_BEHAVIOR, track::MERGE_BY_KEY);
                descriptor.bytes(track::MERGE_KEY, format!("{a}.{b}.{c}.{d}.{name_digest:x}").as_bytes());
            },
        )
    }

    /// Of a row of the process that only an overlay draws on.
    pub fn named_lane(&mut self, name: &str, lane: usize, packets: &mut Packets<'_>) -> u64 {
        let parent = self.process(packets);
        let identity = [NAMED_LANE, digest(name.bytes().map(u64::from)), lane as u64];
        self.describe(&identity, Holds::NothingToRead, packets, |descriptor| {
            child(descriptor, parent, name);
            descriptor.uint(track::MERGE_BEHAVIOR, track::MERGE_BY_KEY);
            descriptor.bytes(track::MERGE_KEY, name.as_bytes());
        })
    }

    pub fn gauge(&mut self, device: u32, gauge: &Gauge, packets: &mut Packets<'_>) -> u64 {
        let parent = if device == Sample::NO_DEVICE { self.process(packets) } else { self.gpu(device, packets) };
        let (name, unit) = match gauge {
            Gauge::Memory => ("Memory in use", Some(track::UNIT_BYTES)),
            Gauge::Named(name) => (&**name, None),
        };
        let identity = [GAUGE, device.into(), digest(name.bytes().map(u64::from)), unit.unwrap_or(0)];
        self.describe(&identity, Holds::Samples(device, gauge), packets, |descriptor| {
            child(descriptor, parent, name);
            descriptor.message(track::COUNTER, |counter| {
                if let Some(unit) = unit {
                    counter.uint(track::COUNTER_UNIT, unit);
                }
            });
        })
    }

    pub fn facts(&mut self, packets: &mut Packets<'_>) -> u64 {
        let parent = self.process(packets);
        self.describe(&[FACTS], Holds::NothingToRead, packets, |descriptor| child(descriptor, parent, "gputrace"))
    }

    fn process(&mut self, packets: &mut Packets<'_>) -> u64 {
        let process = self.process;
        self.describe(&[PROCESS], Holds::NothingToRead, packets, |descriptor| {
            let rank = process.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
            descriptor.message(track::PROCESS, |fields| {
                fields.uint(track::PID, process.pid.into());
                fields.bytes(track::PROCESS_NAME, format!("{}{rank}", process.name).as_bytes());
            });
        })
    }

    fn gpu(&mut self, id: u32, packets: &mut Packets<'_>) -> u64 {
        let parent = self.process(packets);
        let device = self.process.devices.iter().find(|device| device.id == id);
        self.describe(&[GPU, id.into()], Holds::NothingToRead, packets, |descriptor| {
            let model = device.map(|device| format!(" ({})", device.name)).unwrap_or_default();
            child(descriptor, parent, &format!("GPU {id}{model}"));
            descriptor.uint(track::CHILD_ORDERING, track::ORDER_EXPLICIT);
        })
    }

    /// Returns the track's uuid, and describes it if this segment has not yet.
    fn describe(
        &mut self,
        identity: &[u64],
        holds: Holds<'_>,
        packets: &mut Packets<'_>,
        fill: impl FnOnce(&mut Writer),
    ) -> u64 {
        let uuid = uuid(self.process.key.0, identity);
        if self.described.insert(uuid) {
            packets.packet(|packet| {
                packet.message(packet::TRACK_DESCRIPTOR, |descriptor| {
                    descriptor.uint(track::UUID, uuid);
                    fill(descriptor);
                });
                match holds {
                    Holds::Slices(track) => packet.bytes(packet::TRACK_JSON, &json::write_track(track)),
                    Holds::Samples(device, gauge) => {
                        packet.bytes(packet::GAUGE_JSON, &json::write_gauge(device, gauge))
                    }
                    Holds::NothingToRead => {}
                }
            });
        }
        uuid
    }
}

fn child(descriptor: &mut Writer, parent: u64, name: &str) {
    descriptor.uint(track::PARENT, parent);
    descriptor.bytes(track::NAME, name.as_bytes());
}

fn title(category: Category) -> &'static str {
    match category {
        Category::GpuRange => "Steps (estimated)",
        Category::Overhead => "Tracing and driver overhead",
        Category::Sync => "Synchronisation",
        Category::UnifiedMemory => "Unified memory",
        Category::Lost => "Lost events",
        Category::Notice => "Notices",
        Category::Window => "Timed windows",
        other => other.name(),
    }
}

/// 56 bits: eight bytes on the wire, and no clash among millions of tracks.
fn uuid(key: u64, identity: &[u64]) -> u64 {
    (digest([key].into_iter().chain(identity.iter().copied())) >> 8).max(1)
}
