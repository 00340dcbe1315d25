//! Slices that are for people to see, and that gputrace must not read back as something the program did.
//!
//! They follow a segment's compressed blocks as plain packets. Perfetto reads those, and no release of gputrace does.

use gputrace_core::{Slice, Timestamp, Value};
use gputrace_format::fields::{arg, defaults, event, packet, snapshot, trace};
use gputrace_format::wire::Writer;

use super::packets::{Packets, write_event};
use super::placement::{self, Placements};
use super::tracks::Tracks;

/// It has no interned state, so every overlay can share it.
const SEQUENCE: u64 = 72;
/// In place of a batch's number, it keeps an overlay's lanes apart from the trace's.
const OVERLAY_BATCH: u64 = u64::MAX;

// Perfetto's fields for what is not interned.
const EVENT_CATEGORY: u32 = 22;
const EVENT_NAME: u32 = 23;
const ARG_NAME: u32 = 10;

/// What was inferred of one process.
#[derive(Default)]
pub struct Overlay {
    /// These two have a row each, whatever their tracks.
    pub steps: Vec<Slice>,
    pub findings: Vec<Slice>,
    /// These join the rows of their tracks.
    pub gpu_steps: Vec<Slice>,
    pub gpu_ranges: Vec<Slice>,
}

impl Overlay {
    /// Describes its tracks among the `packets`, and returns its own.
    pub(super) fn encode(&self, machine: u64, tracks: &mut Tracks<'_>, packets: &mut Packets<'_>) -> Writer {
        let mut out = Writer::default();
        let kinds = [
            (&self.steps, "step", Some("Steps")),
            (&self.findings, "finding", Some("Findings")),
            (&self.gpu_steps, "gpu_step", None),
            (&self.gpu_ranges, "gpu_range", None),
        ];
        for (slices, category, row) in kinds {
            let mut placements = Placements::default();
            let mut slices = Vec::from_iter(slices);
            placement::sort(&mut slices);
            for slice in slices {
                let lane = placements.state(slice.track, OVERLAY_BATCH).lane_for(slice);
                let uuid = match row {
                    Some(name) => tracks.named_lane(name, lane, packets),
                    None => tracks.lane(slice.track, OVERLAY_BATCH, lane, packets),
                };
                let end = slice.end.filter(|&end| end > slice.start);
                let kind = if end.is_some() { event::BEGIN } else { event::INSTANT };
                write(&mut out, machine, uuid, slice.start, kind, |event| describe(event, category, slice));
                if let Some(end) = end {
                    write(&mut out, machine, uuid, end, event::END, |_| {});
                }
            }
        }
        out
    }
}

fn write(out: &mut Writer, machine: u64, track: u64, at: Timestamp, kind: u64, fill: impl FnOnce(&mut Writer)) {
    out.message(trace::PACKET, |packet| {
        packet.uint(packet::SEQUENCE_ID, SEQUENCE);
        if machine != 0 {
            packet.uint(packet::MACHINE, machine);
        }
        // A packet's own clock has the number that its default has.
        packet.uint(defaults::CLOCK_ID, snapshot::REALTIME);
        write_event(packet, track, at, kind, fill);
    });
}

fn describe(event: &mut Writer, category: &str, slice: &Slice) {
    event.bytes(EVENT_CATEGORY, category.as_bytes());
    event.bytes(EVENT_NAME, slice.name.as_bytes());
    for (name, value) in slice.args.iter() {
        event.message(event::ARG, |annotation| {
            annotation.bytes(ARG_NAME, name.as_bytes());
            match value {
                Value::Unsigned(number) => annotation.uint(arg::UNSIGNED, *number),
                Value::Bool(flag) => annotation.uint(arg::BOOL, u64::from(*flag)),
                Value::Text(text) => annotation.bytes(arg::STRING, text.as_bytes()),
                Value::Signed(_) | Value::Float(_) | Value::List(_) => {}
            }
        });
    }
}
