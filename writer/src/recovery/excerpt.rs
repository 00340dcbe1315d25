//! Makes a whole trace of a finished one that lacks its beginning, or that should lose its end.

use std::io;
use std::path::Path;

use foldhash::HashSet;
use gputrace_analysis::RunningTotals;
use gputrace_core::{Batch, CorrelationId, Detail, Error, LaunchIndex, Result, Slice, Timestamp};
use gputrace_exporters::PerfettoEncoder;
use gputrace_importers::PerfettoReader;

use crate::part::PartFile;

/// Leaves out what the host began after `until`, with its work, and the arrows from launches that are gone.
/// Returns the last batch.
pub fn excerpt(source: &Path, until: Option<Timestamp>, copied_at: Option<Timestamp>, target: &Path) -> Result<Batch> {
    let unwritable =
        |error: io::Error| Error::new(format!("cannot write {}: {error}", target.display()), "Free some space.");
    let mut reader = PerfettoReader::open(source)?;
    let mut file = PartFile::create(target).map_err(unwritable)?;
    let mut cut = Cut { until: until.unwrap_or(Timestamp(u64::MAX)), ..Cut::default() };
    let mut encoder = PerfettoEncoder::default();
    let mut running_totals = RunningTotals::default();
    let mut last = Batch::default();
    while let Some(mut batch) = reader.next_batch()? {
        cut.apply(&mut batch);
        running_totals.add(&batch.slices);
        batch.number = last.number + 1;
        batch.process.copied_at = copied_at;
        batch.handover.awaited.clear();
        batch.handover.early.clear();
        batch.handover.progress.clear();
        if let Some(summary) = &mut batch.summary {
            summary.totals = running_totals.totals();
            summary.unmatched_ops = summary.unmatched_ops.min(summary.totals.gpu_ops);
        }
        file.append(encoder.encode(&batch)).map_err(unwritable)?;
        last = batch;
    }
    match reader.damage() {
        Some(damage) => Err(Error::new(format!("{}: {damage}", source.display()), "Check the disk.")),
        None => Ok(last),
    }
}

#[derive(Default)]
struct Cut {
    until: Timestamp,
    too_late: HashSet<CorrelationId>,
    /// The launches that are kept.
    launches: LaunchIndex<()>,
}

impl Cut {
    fn apply(&mut self, batch: &mut Batch) {
        for slice in batch.slices.iter().chain(batch.open.iter().map(|open| &open.slice)) {
            match &slice.detail {
                Detail::Call(call) if slice.start > self.until => _ = self.too_late.insert(call.correlation),
                _ => self.launches.add(slice, ()),
            }
        }
        batch.open.retain(|open| open.slice.start <= self.until);
        batch.samples.retain(|sample| sample.at <= self.until);
        batch.slices.retain_mut(|slice| self.keeps(slice));
        self.launches.end_batch();
    }

    fn keeps(&mut self, slice: &mut Slice) -> bool {
        match &mut slice.detail {
            Detail::Op(op) => {
                op.arrow &= self.launches.find(op).is_some();
                !self.too_late.contains(&op.correlation)
            }
            // A loss is drawn where it was noticed, which may be after it happened.
            Detail::Lost { .. } => true,
            _ => slice.start <= self.until,
        }
    }
}
