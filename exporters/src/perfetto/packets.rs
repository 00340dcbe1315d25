//! The packets of one segment.

use gputrace_core::{Batch, Category, Detail, EndMarker, Process, Slice, Timestamp};
use gputrace_format::fields::{defaults, event, packet, snapshot, trace};
use gputrace_format::wire::Writer;
use gputrace_format::{META_CATEGORY, VERSION, args};

use super::blocks::Blocks;
use super::interning::{Args, Strings};
use super::machines::Machine;

/// Every segment clears the sequence's state and stands in one piece, so all of them can share one short id.
const SEQUENCE: u64 = 71;

/// The instant at which every segment relates the two clocks. Perfetto refuses a wall clock that runs backwards from
/// one snapshot to the next, as real readings would when a later recording is joined before an earlier one.
const SNAPSHOT_AT: Timestamp = Timestamp(1 << 62);

pub struct Packets<'a> {
    blocks: &'a mut Blocks,
    strings: Strings,
    /// Added to a correlation, it makes the id of an arrow that no other process uses.
    flow_base: u64,
    machine: u64,
}

impl<'a> Packets<'a> {
    pub fn begin(blocks: &'a mut Blocks, batch: &Batch, Machine { id: machine, clock }: Machine) -> Self {
        blocks.begin();
        let mut packets = Self { blocks, strings: Strings::default(), flow_base: batch.process.key.0 >> 1, machine };
        let boot_ns = clock.boot_ns.saturating_add(SNAPSHOT_AT.since(clock.began));
        packets.packet(|packet| {
            packet.uint(packet::SEQUENCE_FLAGS, packet::FLAG_STATE_CLEARED);
            packet.message(packet::DEFAULTS, |defaults| defaults.uint(defaults::CLOCK_ID, snapshot::REALTIME));
            write_snapshot(packet, &[(snapshot::REALTIME, SNAPSHOT_AT.0), (snapshot::BOOTTIME, boot_ns)]);
        });
        // A time before the earliest snapshot is shown with that snapshot's date. This one names other clocks, so
        // Perfetto does not take it for a step back.
        packets.packet(|packet| write_snapshot(packet, &[(snapshot::REALTIME, 0)]));
        let header = serde_json::to_vec(batch).expect("a batch holds nothing that JSON cannot");
        packets.packet(|packet| packet.bytes(packet::HEADER_JSON, &header));
        packets
    }

    pub fn packet(&mut self, fill: impl FnOnce(&mut Writer)) {
        write_packet(&mut self.blocks.raw, self.machine, fill);
        self.blocks.compress_if_full();
    }

    pub fn begin_slice(&mut self, track: u64, slice: &Slice) {
        let flow = match &slice.detail {
            Detail::Call(call) if call.arrow => Some((event::FLOW, call.correlation)),
            Detail::Op(op) if op.arrow => Some((event::TERMINATING_FLOW, op.correlation)),
            _ => None,
        };
        let flow = flow.map(|(field, correlation)| (field, self.flow_base.wrapping_add(correlation.0)));
        let kind = if is_instant(slice) { event::INSTANT } else { event::BEGIN };
        self.named_event(track, slice.start, kind, slice.category().name(), &slice.name, |args| {
            args::write(slice, args);
            flow.into_iter().for_each(|(field, id)| args.event.fixed64(field, id));
        });
    }

    pub fn end_slice(&mut self, track: u64, slice: &Slice) {
        if let Some(end) = slice.end.filter(|_| !is_instant(slice)) {
            self.packet(|packet| write_event(packet, track, end.max(slice.start), event::END, |_| {}));
        }
    }

    pub fn counter(&mut self, track: u64, at: Timestamp, value: f64) {
        let fill = |event: &mut Writer| event.fixed64(event::COUNTER_VALUE, value.to_bits());
        self.packet(|packet| write_event(packet, track, at, event::COUNTER, fill));
    }

    /// Shows what the header says of a finished process, for people and for SQL.
    pub fn facts(&mut self, track: u64, process: &Process, summary: &EndMarker) {
        let mut fact = |name, texts: &[(&str, &str)], numbers: &[(&str, u64)]| {
            self.named_event(track, summary.at, event::INSTANT, META_CATEGORY, name, |args| {
                texts.iter().for_each(|(name, value)| args.named_text(name, value));
                numbers.iter().for_each(|(name, value)| args.named_number(name, *value));
            });
        };
        for device in &process.devices {
            fact(
                "device",
                &[("name", &device.name), ("uuid", &device.uuid), ("architecture", &device.architecture)],
                &[("device", device.id.into()), ("memory_bytes", device.memory_bytes)],
            );
        }
        for library in &process.libraries {
            fact("library", &[("name", &library.name), ("version", &library.version), ("path", &library.path)], &[]);
        }
        let ending = summary.ending.cause_of_death().unwrap_or(summary.ending.name());
        let numbers = [
            ("format_version", VERSION.into()),
            ("gpu_ops", summary.totals.gpu_ops),
            ("lost", summary.totals.lost.values().sum()),
            ("clock_shift_ns", summary.clock_shift_ns),
        ];
        fact("end of trace", &[("ending", ending), ("host", &process.host)], &numbers);
    }

    #[inline]
    fn named_event(
        &mut self,
        track: u64,
        at: Timestamp,
        kind: u64,
        category: &'static str,
        name: &str,
        fill: impl FnOnce(&mut Args<'_>),
    ) {
        let strings = &mut self.strings;
        write_packet(&mut self.blocks.raw, self.machine, |packet| {
            packet.uint(packet::SEQUENCE_FLAGS, packet::FLAG_NEEDS_STATE);
            write_event(packet, track, at, kind, |event| {
                event.uint(event::CATEGORY_IID, strings.category(category));
                event.uint(event::NAME_IID, strings.name(name));
                fill(&mut Args { event, strings });
            });
            if !strings.additions.0.is_empty() {
                packet.bytes(packet::INTERNED_DATA, &strings.additions.0);
                strings.additions.0.clear();
            }
        });
        self.blocks.compress_if_full();
    }
}

fn is_instant(slice: &Slice) -> bool {
    slice.end == Some(slice.start) && matches!(slice.category(), Category::Mark | Category::Resource | Category::Notice)
}

fn write_snapshot(packet: &mut Writer, readings: &[(u64, u64)]) {
    packet.message(packet::CLOCK_SNAPSHOT, |clocks| {
        for &(id, reading) in readings {
            clocks.message(snapshot::CLOCKS, |clock| {
                clock.uint(snapshot::CLOCK_ID, id);
                clock.uint(snapshot::CLOCK_TIMESTAMP, reading);
            });
        }
        clocks.uint(snapshot::PRIMARY_CLOCK, snapshot::REALTIME);
    });
}

#[inline]
fn write_packet(out: &mut Writer, machine: u64, fill: impl FnOnce(&mut Writer)) {
    out.message(trace::PACKET, |packet| {
        packet.uint(packet::SEQUENCE_ID, SEQUENCE);
        if machine != 0 {
            packet.uint(packet::MACHINE, machine);
        }
        fill(packet);
    });
}

#[inline]
fn write_event(packet: &mut Writer, track: u64, at: Timestamp, kind: u64, fill: impl FnOnce(&mut Writer)) {
    packet.uint(packet::TIMESTAMP, at.0);
    packet.message(packet::TRACK_EVENT, |event| {
        event.uint(event::TYPE, kind);
        event.uint(event::TRACK, track);
        fill(event);
    });
}
