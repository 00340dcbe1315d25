//! Cuts the timeline's output into batches, appends them to the file, and keeps the totals of what is there.

use gputrace_analysis::Tally;
use gputrace_core::{
    Batch, Config, Detail, EndMarker, Error, LossReason, Notice, OpenSlice, Process, ProcessKey, Result, Slice,
    Timestamp,
};
use gputrace_exporters::PerfettoEncoder;

use crate::PartFile;
use crate::directory::Directory;
use crate::ring::Ring;
use crate::timeline::Timeline;

/// Of a limited size, this share is left for the end marker, and at least this much.
const END_MARKER_SHARE: u64 = 32;
const END_MARKER_BYTES: u64 = 16 << 10;

pub type OnBatch = Box<dyn FnMut(&Batch) + Send>;

pub struct Ledger {
    pub timeline: Timeline,
    /// Holds the process, its notices and the number of the last segment written.
    pub batch: Batch,
    directory: Directory,
    encoder: PerfettoEncoder,
    /// `None` between a library's recordings, when everything is discarded.
    file: Option<PartFile>,
    pub ring: Option<Ring>,
    /// Sees each batch that has been written.
    pub on_batch: Option<OnBatch>,
    pub tally: Tally,
    pub slices_allowed: u64,
    /// Zero once the limit has been reached.
    bytes_allowed: u64,
    /// The losses that have not been drawn happened after this.
    pub drawn_until: Timestamp,
}

impl Ledger {
    pub fn new(batch: Batch, config: &Config, file: impl Into<Option<PartFile>>) -> Self {
        let max_bytes = config.max_bytes.filter(|_| config.ring.is_none()).unwrap_or(u64::MAX);
        Self {
            timeline: Timeline::new(config, batch.process.clock.began),
            drawn_until: batch.process.clock.began,
            batch,
            directory: Directory::default(),
            encoder: PerfettoEncoder::default(),
            file: file.into(),
            ring: None,
            on_batch: None,
            tally: Tally::default(),
            slices_allowed: config.max_events.unwrap_or(u64::MAX),
            bytes_allowed: max_bytes.saturating_sub(END_MARKER_BYTES.max(max_bytes / END_MARKER_SHARE)),
        }
    }

    /// Begins another trace, of the same timeline.
    pub fn begin_again(&mut self, key: ProcessKey, file: PartFile, notices: Vec<Notice>) {
        let process = std::mem::take(&mut self.batch.process);
        self.batch = Batch { process: Process { key, ..process }, notices, ..Batch::default() };
        (self.file, self.tally) = (Some(file), Tally::default());
    }

    /// `summary` is the timeline's.
    pub fn finish(&mut self, mut summary: EndMarker) -> Result<EndMarker> {
        // The end of a hang must not push out what led to it.
        self.ring = None;
        // A failure is counted, and the end marker that follows may still fit.
        let _ = self.write(summary.at, Vec::new(), false);
        self.take_output(summary.at);
        self.tally.add(&self.batch.slices);
        summary.totals = self.tally.totals();
        self.batch.summary = Some(summary.clone());
        let written = self.append(u64::MAX);
        (self.file, self.on_batch) = (None, None);
        written.map(|_| summary)
    }

    /// Writes what the timeline has made, if it has made anything or the header has `changed`.
    pub fn write(&mut self, now: Timestamp, open: Vec<OpenSlice>, changed: bool) -> Result<()> {
        let out = &self.timeline.out;
        if !changed && out.slices.is_empty() && out.samples.is_empty() && out.lost.iter().all(|&count| count == 0) {
            self.drawn_until = now;
            return Ok(());
        }
        if let Some(next) = self.ring.as_mut().and_then(Ring::turn) {
            self.file = Some(next);
        }
        let begins_a_file = self.ring.is_some() && self.bytes() == 0;
        self.timeline.hand_over(&mut self.batch.handover, &open, now, begins_a_file);
        self.take_output(now);
        self.batch.open = open;
        match self.append_what_fits() {
            Ok(true) => self.tally.add(&self.batch.slices),
            Ok(false) => return Ok(()),
            Err(error) => {
                self.refuse(0, LossReason::WriteFailed);
                return Err(error);
            }
        }
        let bytes = self.bytes();
        self.ring.iter_mut().for_each(|ring| ring.wrote(&self.batch, bytes));
        if !self.is_full() {
            self.drawn_until = now;
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.bytes_allowed == 0
    }

    /// By reason, whether drawn or not.
    pub fn lost(&self) -> [u64; LossReason::ALL.len()] {
        let mut lost = self.timeline.out.lost;
        self.batch.handover.lost.iter().for_each(|(&reason, count)| lost[reason as usize] += count);
        lost
    }

    fn bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, PartFile::bytes)
    }

    /// Returns whether anything did.
    fn append_what_fits(&mut self) -> Result<bool> {
        let limit = self.bytes_allowed;
        if limit == 0 {
            self.refuse(0, LossReason::SizeCap);
            return Ok(false);
        }
        while !self.append(limit)? {
            self.bytes_allowed = 0;
            self.batch.slices.sort_by_key(|slice| slice.start);
            self.refuse(self.batch.slices.len() * 3 / 4, LossReason::SizeCap);
            if self.batch.slices.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns false if the file would grow beyond `limit`.
    fn append(&mut self, limit: u64) -> Result<bool> {
        let Some(file) = &mut self.file else { return Ok(true) };
        let (number, lost) = (self.batch.number, self.batch.handover.lost.clone());
        self.batch.number += 1;
        self.batch.handover.lost.add_from(&self.batch.slices);
        let segment = self.encoder.encode(&self.batch);
        let fits = file.bytes() + segment.len() as u64 <= limit;
        let written = if fits { file.append(segment) } else { Ok(()) };
        if !fits || written.is_err() {
            (self.batch.number, self.batch.handover.lost) = (number, lost);
        } else if let Some(on_batch) = &mut self.on_batch {
            on_batch(&self.batch);
        }
        let remedy = "Free some space, or record to another disk with -o.";
        written.map(|()| fits).map_err(|error| Error::new(format!("cannot write the trace: {error}"), remedy))
    }

    /// Counts the batch's slices from `first` on as lost.
    fn refuse(&mut self, first: usize, reason: LossReason) {
        for slice in self.batch.slices.drain(first..) {
            match slice.detail {
                Detail::Lost { reason, count } => self.timeline.out.lose(reason, count),
                _ => self.timeline.out.lose(reason, 1),
            }
        }
    }

    /// Moves the timeline's output into the batch, with its losses drawn over the time in which they happened.
    fn take_output(&mut self, now: Timestamp) {
        let (out, batch) = (&mut self.timeline.out, &mut self.batch);
        batch.slices.clear();
        std::mem::swap(&mut batch.slices, &mut out.slices);
        batch.samples = std::mem::take(&mut out.samples);
        let kept = self.slices_allowed.min(batch.slices.len() as u64);
        out.lose(LossReason::EventCap, batch.slices.len() as u64 - kept);
        batch.slices.truncate(kept as usize);
        self.slices_allowed -= kept;

        for (&reason, count) in
            LossReason::ALL.iter().zip(std::mem::take(&mut out.lost)).filter(|(_, count)| *count > 0)
        {
            batch.slices.push(Slice::lost(reason, count, self.drawn_until.min(now), now));
        }
        batch.names = self.directory.names_for(batch.process.pid, &batch.slices, std::mem::take(&mut out.names));
    }
}
