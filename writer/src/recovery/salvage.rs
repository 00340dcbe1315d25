//! Finishes a trace that its process has not finished: it died, or this is a copy.

use std::path::Path;
use std::sync::Arc;

use gputrace_analysis::RunningTotals;
use gputrace_core::spool::{Reader, Spool, WriterStatus};
use gputrace_core::{Batch, Config, Ending, Error, LossReason, Notice, Process, Result, Timestamp};
use gputrace_importers::PerfettoReader;

use crate::join::{FileState, Joiner};
use crate::part::PartFile;
use crate::segments::SegmentWriter;

/// Why a file has no end marker.
pub enum Interruption {
    /// Holds the cause. All that the process's spool holds can be had.
    Died(String),
    /// The process went on to another program, by `exec`. All that its spool holds can be had.
    Replaced,
    /// The process lives, and its writer does not answer. Holds what to say of that.
    Unresponsive(String),
    /// The process runs on. What it launched after `at` is left out.
    Dumped { at: Timestamp, reason: String },
}

impl Interruption {
    /// Whether nothing will write to the file or the spool again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Died(_) | Self::Replaced)
    }
}

/// What is known of a trace beside its file.
pub struct UnfinishedTrace {
    pub process: Process,
    pub interruption: Interruption,
    pub spool: Option<Spool>,
    /// As it was no later than the file.
    pub status: WriterStatus,
}

/// What a file holds, up to its last whole segment.
#[derive(Default)]
struct Contents {
    last: Batch,
    state: FileState,
    running_totals: RunningTotals,
    slices: u64,
    latest: Timestamp,
    bytes: u64,
}

impl Contents {
    fn read(part: &Path, process: Process) -> Result<Self> {
        let mut contents = Self { last: Batch { process, ..Batch::default() }, ..Self::default() };
        let mut reader = PerfettoReader::open(part)?;
        // A file cut inside its first opener is an error to the reader, and simply empty here.
        while let Ok(Some(batch)) = reader.next_batch() {
            contents.running_totals.add(&batch.slices);
            contents.state.add(&batch);
            contents.slices += batch.slices.len() as u64;
            contents.latest = contents.latest.max(batch.latest());
            contents.last = batch;
        }
        contents.bytes = reader.sound_bytes();
        Ok(contents)
    }
}

/// Cuts the file back to its last whole segment, and appends what the spool still holds and an end marker.
/// Returns the last batch.
pub fn salvage(part: &Path, trace: UnfinishedTrace, config: &Config) -> Result<Batch> {
    let UnfinishedTrace { process, interruption, spool, status } = trace;
    let Contents { mut last, state, mut running_totals, slices, latest, bytes } = Contents::read(part, process)?;
    let file = PartFile::reopen(part, bytes)
        .map_err(|error| Error::new(format!("cannot finish {}: {error}", part.display()), "Check the disk."))?;

    let began = last.process.clock.began;
    let mut joiner = Joiner::new(config, began, None);
    if let Interruption::Dumped { at, .. } = interruption {
        joiner.cut_off(at);
    }
    let mut lost = running_totals.totals().lost;
    let mut counted = status.lost;
    counted[LossReason::SpoolFull as usize] = spool.as_ref().map_or(0, Spool::dropped);
    for (&reason, count) in LossReason::ALL.iter().zip(counted) {
        let undrawn = count.saturating_sub(last.handover.lost.get(&reason).copied().unwrap_or(0));
        if undrawn > 0 && matches!(reason, LossReason::SizeCap | LossReason::WriteFailed) {
            // They may have ended in what could not be written.
            last.open.clear();
        }
        lost.add(reason, undrawn);
        joiner.out.lose(reason, undrawn);
    }
    joiner.take_over(state, &last, &lost);
    match spool {
        Some(spool) if interruption.is_final() => {
            joiner.follow_windows(spool.control_block());
            Reader::new(Arc::new(spool)).salvage(last.number, |item| joiner.add_host(item));
        }
        None if interruption.is_final() => last.notices.push(spool_is_gone(&last.process)),
        _ => {}
    }

    // The clock is not asked: the death may be long past, and the machine may have been restarted since.
    let seen_last = latest.max(joiner.latest()).max(status.alive_at).max(began);
    let mut summary = joiner.finish(seen_last, status.settled_at);
    match interruption {
        Interruption::Died(cause) | Interruption::Unresponsive(cause) => summary.ending = Ending::Died(cause),
        Interruption::Replaced => summary.ending = Ending::Exited,
        Interruption::Dumped { reason, .. } => {
            summary.ending = Ending::Stopped;
            summary.dumped_because = Some(reason);
        }
    }
    let mut segments = SegmentWriter::resume(last, config, file, running_totals, slices, status.settled_at.min(latest));
    segments.finish(&mut joiner, summary)?;
    Ok(segments.into_last_batch())
}

fn spool_is_gone(process: &Process) -> Notice {
    Notice::failure(Error::new(
        format!(
            "the last host events of {} went with it, because its spool is gone or was not shared",
            process.title()
        ),
        format!("Give /dev/shm {}.", Spool::room_needed()),
    ))
}
