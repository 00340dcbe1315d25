//! Sets a timeline's operations and spans aside in a file, at about 8 bytes each, so that a large job fits in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;

use super::{CompactOp, HostSiteId, HostSpan, ProcessTimeline, Span};

/// Any thread may use it.
pub struct ParkingFile {
    file: File,
    len: AtomicU64,
}

/// Where a timeline's operations, spans, frames and samples of the host are.
pub struct Parked {
    pub counts: [usize; 4],
    /// The distinct spans, without their times.
    spans: Vec<Span>,
    offset: u64,
    len: usize,
}

impl ParkingFile {
    pub fn new(file: File) -> Self {
        Self { file, len: AtomicU64::new(0) }
    }

    /// If the disk is full, the timeline stays as it is.
    pub fn park(&self, timeline: &mut ProcessTimeline) {
        if timeline.parked.is_some() {
            return;
        }
        let mut bytes = Vec::new();
        let (mut end, mut launched) = (0, 0);
        for &op in &timeline.ops {
            for value in
                [op.start.wrapping_sub(end), op.duration_ns(), op.launched.wrapping_sub(launched), op.site.into()]
            {
                put(value, &mut bytes);
            }
            (end, launched) = (op.end, op.launched);
        }
        let mut spans = Vec::new();
        let mut places = HashMap::default();
        let mut start = 0;
        for span in timeline.spans.iter().chain(&timeline.frames) {
            let place = *places.entry(Span { start: 0, end: 0, ..*span }).or_insert_with_key(|timeless| {
                spans.push(*timeless);
                spans.len() as u64 - 1
            });
            for value in [span.start.wrapping_sub(start), span.duration_ns(), place] {
                put(value, &mut bytes);
            }
            start = span.start;
        }
        for span in &timeline.host.spans {
            for value in [span.start.wrapping_sub(start), span.end - span.start, span.site.0.into()] {
                put(value, &mut bytes);
            }
            start = span.start;
        }
        let offset = self.len.fetch_add(bytes.len() as u64, Relaxed);
        if self.file.write_all_at(&bytes, offset).is_ok() {
            let counts = [timeline.ops.len(), timeline.spans.len(), timeline.frames.len(), timeline.host.spans.len()];
            timeline.parked = Some(Parked { counts, spans, offset, len: bytes.len() });
            timeline.ops = Vec::new();
            timeline.spans = Vec::new();
            timeline.frames = Vec::new();
            timeline.host.spans = Vec::new();
        }
    }

    pub fn bring_back(&self, timeline: &mut ProcessTimeline) -> io::Result<()> {
        let Some(Parked { counts, spans, offset, len }) = &timeline.parked else { return Ok(()) };
        let mut bytes = vec![0; *len];
        self.file.read_exact_at(&mut bytes, *offset)?;
        let mut rest = bytes.iter();
        let mut next = || take(&mut rest);
        let (mut end, mut launched) = (0u64, 0u64);
        let op = |_| {
            let start = end.wrapping_add(next());
            end = start + next();
            launched = launched.wrapping_add(next());
            CompactOp { start, end, launched, site: next() as u32 }
        };
        timeline.ops = (0..counts[0]).map(op).collect();
        let mut start = 0u64;
        let mut span = |_| {
            start = start.wrapping_add(next());
            Span { start, end: start + next(), ..spans[next() as usize] }
        };
        timeline.spans = (0..counts[1]).map(&mut span).collect();
        timeline.frames = (0..counts[2]).map(&mut span).collect();
        let host_span = |_| {
            start = start.wrapping_add(next());
            HostSpan { start, end: start + next(), site: HostSiteId(next() as u32) }
        };
        timeline.host.spans = (0..counts[3]).map(host_span).collect();
        timeline.parked = None;
        Ok(())
    }
}

/// Small numbers of either sign take few bytes.
#[inline]
fn put(value: u64, bytes: &mut Vec<u8>) {
    let mut zigzag = value << 1 ^ (value as i64 >> 63) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

#[inline]
fn take(bytes: &mut std::slice::Iter<'_, u8>) -> u64 {
    let mut zigzag = 0;
    for (byte, shift) in bytes.zip((0..64).step_by(7)) {
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            break;
        }
    }
    zigzag >> 1 ^ (zigzag & 1).wrapping_neg()
}
