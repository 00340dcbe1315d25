//! Brings each process's file to its end marker, once the process or the program has ended.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use gputrace_core::spool::{Spool, WriterStatus};
use gputrace_core::{Batch, Error, Result, Timestamp};
use gputrace_importers::PerfettoReader;
use gputrace_writer::{Generations, Interruption, Stretch, UnfinishedTrace, excerpt, salvage};

use crate::head_start::HeadStart;
use crate::host::process_exists;
use crate::plan::{PartInfo, Plan};

/// How long children that outlive the program get to finish their traces.
const STOP_WAIT: Duration = Duration::from_secs(3);
const UNKNOWN_DEATH: &str = "died without finishing its trace";

pub struct Part {
    pub path: PathBuf,
    pub output: PathBuf,
    /// Holds the end marker.
    pub last: Batch,
}

pub fn finish_all(plan: &Plan, head_start: &HeadStart, killed: Option<(u32, String)>) -> (Vec<Part>, Vec<Error>) {
    let infos = plan.parts();
    let spools = || infos.iter().filter_map(|info| plan.spool_of(info));
    for spool in spools() {
        spool.control_block().end_requested.store(true, Relaxed);
    }
    let deadline = Instant::now() + STOP_WAIT;
    // An agent removes its spool once it has written its end marker.
    while spools().any(|spool| spool.owner_lives()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let mut parts = Vec::new();
    let mut failures = Vec::new();
    for info in &infos {
        let signal = killed.clone().filter(|(pid, _)| *pid == info.process.pid).map(|(_, signal)| signal);
        match finish(plan, info, head_start.of(info.process.key), signal) {
            Ok(part) => parts.push(part),
            Err(error) => failures.push(error),
        }
    }
    (parts, failures)
}

/// A failure comes again at the end.
pub fn finish_dead_children(plan: &Plan, program: u32) {
    for info in plan.parts().iter().filter(|info| info.process.pid != program) {
        if !process_exists(info.process.pid) && plan.spool_of(info).is_some_and(|spool| !spool.owner_lives()) {
            let _ = finish(plan, info, 0, None);
        }
    }
}

/// The files that hold a process's trace now.
pub fn files_of(plan: &Plan, info: &PartInfo) -> Generations {
    let finished = finished_path(plan, info);
    Generations::open(&if finished.exists() { finished } else { plan.part_path(info.process.key) })
}

/// What sets a dump apart from a process's last trace.
#[derive(Clone, Copy)]
pub struct Copied {
    /// The start of the window that it is limited to.
    pub since: Option<Timestamp>,
    pub until: Timestamp,
}

/// Makes a whole trace at `target` of a process that may still be writing. `interruption` is for one with no end marker, and
/// `status` must be no later than `files`.
pub fn copy(
    plan: &Plan,
    info: &PartInfo,
    files: &mut Generations,
    mut status: WriterStatus,
    interruption: Interruption,
    copied: Option<Copied>,
    target: &Path,
) -> Result<Part> {
    let spool = plan.spool_of(info).filter(|_| !files.is_past());
    let draft = target.with_extension("draft");
    if matches!(interruption, Interruption::Unresponsive(_)) && plan.config.schedule != Default::default() {
        // A window may have opened of which the file knows nothing.
        status.settled_at = Default::default();
    }
    files.copy_to(&draft).map_err(|error| unwritable(&draft, error))?;
    let since = copied.and_then(|copied| copied.since);
    let mut until = since.and(copied).map(|copied| copied.until);
    if end_marker(&draft, 0)?.is_none() {
        if let Interruption::Dumped { at, .. } = interruption {
            until = Some(at);
        }
        salvage(&draft, UnfinishedTrace { process: info.process.clone(), interruption, spool, status }, &plan.config)?;
    }
    let whole = target.with_extension("whole");
    let _ = fs::remove_file(&whole);
    let last = excerpt(&draft, Stretch { since, until }, copied.map(|copied| copied.until), &whole)?;
    fs::rename(whole, target).and_then(|()| fs::remove_file(draft)).map_err(|error| unwritable(target, error))?;
    Ok(Part { path: target.into(), output: info.output.clone().into(), last })
}

pub fn lives(info: &PartInfo, spool: Option<&Spool>) -> bool {
    spool.map_or_else(|| info.spool.is_none() && process_exists(info.process.pid), Spool::owner_lives)
}

/// For a process that has gone, by no signal that we know of.
pub fn cause_of_end(spool: Option<&Spool>) -> Interruption {
    if was_replaced(spool) { Interruption::Replaced } else { Interruption::Died(UNKNOWN_DEATH.into()) }
}

fn was_replaced(spool: Option<&Spool>) -> bool {
    spool.is_some_and(|spool| spool.control_block().is_replaced.load(Acquire))
}

/// `head_start` is that of the process's own file.
fn finish(plan: &Plan, info: &PartInfo, head_start: u64, signal: Option<String>) -> Result<Part> {
    // First, so that an agent which finishes just now is not taken for dead.
    let spool = plan.spool_of(info);
    let interruption = match signal {
        _ if lives(info, spool.as_ref()) => Interruption::Unresponsive("was still running at the end".into()),
        // After an `exec`, it was another program that got the signal.
        Some(signal) if !was_replaced(spool.as_ref()) => Interruption::Died(format!("was killed by {signal}")),
        _ => cause_of_end(spool.as_ref()),
    };
    let status = status_of(info, spool.as_ref());
    let own = plan.part_path(info.process.key);
    let finished = finished_path(plan, info);
    let is_one_file = plan.config.ring.is_none() && own.exists();
    let in_place = if finished.exists() { Some(&finished) } else { is_one_file.then_some(&own) };
    let part = |path: &Path, last| Part { path: path.into(), output: info.output.clone().into(), last };
    let marker = in_place.map(|path| end_marker(path, if *path == own { head_start } else { 0 }));
    let part = match (in_place, marker.transpose()?.flatten()) {
        (Some(path), Some(last)) => part(path, last),
        (Some(path), None) if interruption.is_final() => part(
            path,
            salvage(
                path,
                UnfinishedTrace { process: info.process.clone(), interruption, spool, status },
                &plan.config,
            )?,
        ),
        // A ring is in pieces, and a live writer may still append.
        _ => {
            let mut files = Generations::open(&own);
            let part = copy(plan, info, &mut files, status, interruption, None, &finished)?;
            files.remove();
            part
        }
    };
    // A program that records itself keeps its spool for the next time.
    if let Some(path) = &info.spool
        && info.own_spool().is_none()
    {
        let _ = fs::remove_file(path);
    }
    Ok(part)
}

pub fn status_of(info: &PartInfo, spool: Option<&Spool>) -> WriterStatus {
    spool.or(info.own_spool()).map(|spool| spool.control_block().status()).unwrap_or_default()
}

pub fn finished_path(plan: &Plan, info: &PartInfo) -> PathBuf {
    plan.folder().join(format!("{:016x}-whole.part", info.process.key.0))
}

fn end_marker(path: &Path, head_start: u64) -> Result<Option<Batch>> {
    let mut reader = PerfettoReader::open(path)?.starting_at(head_start);
    Ok(reader.last_batch().ok().flatten().filter(|last| last.summary.is_some()))
}

fn unwritable(path: &Path, error: std::io::Error) -> Error {
    Error::new(format!("cannot write {}: {error}", path.display()), "Free some space.")
}
