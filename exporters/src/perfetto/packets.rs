//! The packets of one segment.

use gputrace_core::{Batch, Detail, EndMarker, Payload, Process, Slice, Timestamp};
use gputrace_format::fields::{defaults, event, packet, snapshot};
use gputrace_format::v1::{self, ArgSink, Category};
use gputrace_format::wire::Writer;
use gputrace_format::{json, v2, v3};

use super::arg_writer::{ArgTables, ArgWriter};
use super::blocks::Blocks;
use super::interning::Strings;
use super::machines::Machine;

/// Every segment clears the sequence's state and stands in one piece, so all of them can share one short id.
const SEQUENCE: u64 = 71;

/// The instant at which every segment relates the two clocks. Perfetto refuses a wall clock that runs backwards from
/// one snapshot to the next, as real readings would when a later recording is joined before an earlier one.
const SNAPSHOT_AT: Timestamp = Timestamp(1 << 62);

pub struct Packets<'a> {
    blocks: &'a mut Blocks,
    strings: Strings,
    arg_tables: ArgTables,
    /// Added to a correlation, it makes the id of an arrow that no other process uses.
    flow_base: u64,
    machine: u64,
}

impl<'a> Packets<'a> {
    pub fn begin(blocks: &'a mut Blocks, batch: &Batch, Machine { id: machine, clock }: Machine) -> Self {
        blocks.begin();
        let mut packets = Self {
            blocks,
            strings: Strings::default(),
            arg_tables: ArgTables::default(),
            flow_base: batch.process.key.0 >> 1,
            machine,
        };
        let boot_ns = clock.boot_ns.saturating_add(SNAPSHOT_AT.since(clock.began));
        packets.packet(|packet| {
            packet.uint(packet::SEQUENCE_FLAGS, packet::FLAG_STATE_CLEARED);
            packet.message(packet::DEFAULTS, |defaults| defaults.uint(defaults::CLOCK_ID, snapshot::REALTIME));
            write_snapshot(packet, &[(snapshot::REALTIME, SNAPSHOT_AT.0), (snapshot::BOOTTIME, boot_ns)]);
        });
        // A time before the earliest snapshot is shown with that snapshot's date. This one names other clocks, so
        // Perfetto does not take it for a step back.
        packets.packet(|packet| write_snapshot(packet, &[(snapshot::REALTIME, 0)]));
        if batch.open.iter().any(|open| !open.slice.args.is_empty()) {
            packets.blocks.require_version(v2::VERSION);
        }
        if batch.process.sampled_one_in.is_some() {
            packets.blocks.require_version(v3::VERSION);
        }
        let header = json::write_header(batch);
        packets.packet(|packet| packet.bytes(packet::HEADER_JSON, &header));
        packets
    }

    pub fn packet(&mut self, fill: impl FnOnce(&mut Writer)) {
        write_packet(self.blocks, self.machine, fill);
    }

    pub fn begin_slice(&mut self, track: u64, slice: &Slice) {
        let flow = match &slice.detail {
            Detail::Call(call) if call.arrow => Some((event::FLOW, call.correlation)),
            Detail::Op(op) if op.arrow => Some((event::TERMINATING_FLOW, op.correlation)),
            _ => None,
        };
        let flow = flow.map(|(field, correlation)| (field, self.flow_base.wrapping_add(correlation.0)));
        let kind = if is_instant(slice) { event::INSTANT } else { event::BEGIN };
        let category = Category::from(slice.category());
        let mut version = if category == Category::Host { v3::VERSION } else { v1::VERSION };
        self.named_event(track, slice.start, kind, category.name(), &slice.name, |args| {
            v1::write_args(slice, args);
            if !slice.args.is_empty() {
                version = version.max(args.custom(category, &slice.args));
            }
            if let Some((field, id)) = flow {
                args.flow(field, id);
            }
        });
        self.blocks.require_version(version);
    }

    pub fn end_slice(&mut self, track: u64, slice: &Slice) {
        if let Some(end) = slice.end
            && !is_instant(slice)
        {
            self.packet(|packet| write_event(packet, track, end.max(slice.start), event::END, |_| {}));
        }
    }

    pub fn counter(&mut self, track: u64, at: Timestamp, value: f64) {
        let fill = |event: &mut Writer| event.fixed64(event::COUNTER_VALUE, value.to_bits());
        self.packet(|packet| write_event(packet, track, at, event::COUNTER, fill));
    }

    pub fn facts(&mut self, track: u64, process: &Process, summary: &EndMarker) {
        for fact in v1::facts(process, summary, self.blocks.version()) {
            self.named_event(track, summary.at, event::INSTANT, v1::META_CATEGORY, fact.name, |args| {
                for (name, text) in fact.texts {
                    args.named_text(name, text);
                }
                for (name, number) in fact.numbers {
                    args.named_number(name, Payload::Unsigned(number));
                }
            });
        }
    }

    #[inline]
    fn named_event(
        &mut self,
        track: u64,
        at: Timestamp,
        kind: u64,
        category: &'static str,
        name: &str,
        fill: impl FnOnce(&mut ArgWriter<'_>),
    ) {
        let strings = &mut self.strings;
        write_packet(self.blocks, self.machine, |packet| {
            packet.uint(packet::SEQUENCE_FLAGS, packet::FLAG_NEEDS_STATE);
            write_event(packet, track, at, kind, |event| {
                event.uint(event::CATEGORY_IID, strings.category(category));
                event.uint(event::NAME_IID, strings.name(name));
                fill(&mut ArgWriter::new(event, strings, &mut self.arg_tables));
            });
            strings.write_additions(packet);
        });
    }
}

fn is_instant(slice: &Slice) -> bool {
    slice.end == Some(slice.start)
        && matches!(slice.category().into(), Category::Mark | Category::Resource | Category::Notice)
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
fn write_packet(blocks: &mut Blocks, machine: u64, fill: impl FnOnce(&mut Writer)) {
    blocks.packet(|packet| {
        packet.uint(packet::SEQUENCE_ID, SEQUENCE);
        if machine != 0 {
            packet.uint(packet::MACHINE, machine);
        }
        fill(packet);
    });
}

#[inline]
pub fn write_event(packet: &mut Writer, track: u64, at: Timestamp, kind: u64, fill: impl FnOnce(&mut Writer)) {
    packet.uint(packet::TIMESTAMP, at.0);
    packet.message(packet::TRACK_EVENT, |event| {
        event.uint(event::TYPE, kind);
        event.uint(event::TRACK, track);
        fill(event);
    });
}
