//! Makes a whole trace of a finished one that lacks its beginning, or that should lose its end.

use std::io;
use std::path::Path;

use foldhash::HashSet;
use gputrace_analysis::{RunningTotals, whole_run_totals};
use gputrace_core::{Batch, Category, CorrelationId, Detail, Error, LaunchIndex, Result, Slice, Timestamp};
use gputrace_exporters::PerfettoEncoder;
use gputrace_importers::PerfettoReader;

use crate::part::PartFile;

/// Which part of a trace is wanted.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    /// For a watched job's window alone.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Leaves out what the host began outside the stretch, with its work, and the arrows from launches that are gone.
/// Returns the last batch.
pub fn excerpt(source: &Path, stretch: Stretch, copied_at: Option<Timestamp>, target: &Path) -> Result<Batch> {
    let unwritable =
        |error: io::Error| Error::new(format!("cannot write {}: {error}", target.display()), "Free some space.");
    let mut reader = PerfettoReader::open(source)?;
    let mut file = PartFile::create(target).map_err(unwritable)?;
    let until = stretch.until.unwrap_or(Timestamp(u64::MAX));
    let mut cut = Cut { since: stretch.since, until, ..Cut::default() };
    let mut earlier_totals = None;
    let mut is_all_timed = stretch.since.is_some();
    let mut encoder = PerfettoEncoder::default();
    let mut running_totals = RunningTotals::default();
    let mut last = Batch::default();
    while let Some(mut batch) = reader.next_batch()? {
        cut.apply(&mut batch);
        if stretch.since.is_some() && batch.slices.is_empty() && batch.summary.is_none() {
            continue;
        }
        running_totals.add(&batch.slices);
        is_all_timed = is_all_timed && !batch.slices.iter().any(is_unsampled);
        if is_all_timed {
            batch.process.sampled_one_in = None;
        }
        let totals_before_it = batch.handover.earlier_totals.take();
        if last.number == 0 {
            earlier_totals = totals_before_it;
        }
        batch.number = last.number + 1;
        batch.process.copied_at = copied_at;
        batch.handover.awaited.clear();
        batch.handover.early.clear();
        batch.handover.progress.clear();
        if let Some(summary) = &mut batch.summary {
            summary.totals = running_totals.totals();
            summary.unmatched_ops = summary.unmatched_ops.min(summary.totals.gpu_ops);
            if stretch.since.is_some() {
                summary.whole_run = None;
            } else if let Some(earlier) = &earlier_totals {
                summary.whole_run = Some(whole_run_totals(earlier, &summary.totals));
            }
        }
        file.append(encoder.encode(&batch)).map_err(unwritable)?;
        last = batch;
    }
    match reader.damage() {
        Some(damage) => Err(Error::new(format!("{}: {damage}", source.display()), "Check the disk.")),
        None => Ok(last),
    }
}

fn is_unsampled(slice: &Slice) -> bool {
    matches!(&slice.detail, Detail::Call(call) if call.unsampled.is_some())
}

#[derive(Default)]
struct Cut {
    since: Option<Timestamp>,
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
                Detail::Call(_) if Some(slice.start) < self.since => {}
                _ => self.launches.add(slice, ()),
            }
        }
        batch.open.retain(|open| open.slice.start <= self.until);
        batch.samples.retain(|sample| Some(sample.at) >= self.since && sample.at <= self.until);
        batch.slices.retain_mut(|slice| self.keeps(slice));
        self.launches.end_batch();
    }

    fn keeps(&mut self, slice: &mut Slice) -> bool {
        if slice.end.is_some_and(|end| Some(end) < self.since) {
            return false;
        }
        match &mut slice.detail {
            Detail::Op(op) => {
                let has_its_launch = self.launches.find(op).is_some();
                op.arrow &= has_its_launch;
                !self.too_late.contains(&op.correlation) && (has_its_launch || self.since.is_none())
            }
            Detail::Call(_) if Some(slice.start) < self.since => false,
            // It opened a little earlier and closed a little later than all that is kept.
            Detail::Other { category: Category::Window } if self.since.is_some() => {
                slice.start = slice.start.max(self.since.unwrap_or_default());
                slice.end = slice.end.map(|end| end.min(self.until));
                Some(slice.start) < slice.end
            }
            // A loss is drawn where it was noticed, which may be after it happened.
            Detail::Lost { .. } => true,
            _ => slice.start <= self.until,
        }
    }
}
