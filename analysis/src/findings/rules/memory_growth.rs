//! Device memory that grows from step to step, all through the steady state.

use gputrace_core::Text;

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::Job;
use crate::timeline::{Series, Snapshot, bytes_at};
use crate::trace::ProcessTrace;
use crate::{stats, wording};

/// It must grow in each of so many parts of the run. A cache that fills does not.
const PARTS: usize = 4;
/// And by at least one part in this many of what is held.
const LEAST_SHARE: u64 = 100;

struct Growth {
    /// For each step.
    bytes: u64,
    first: u64,
    last: u64,
    is_even: bool,
}

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let mut growing = Vec::new();
    for process in &job.trace.processes {
        let timeline = &process.timeline;
        let devices = timeline.memory.keys().chain(timeline.allocators.0.keys());
        growing.extend(devices.filter_map(|&device| on_device(job, process, device)));
    }
    growing.into_iter().rev().max_by_key(|&(bytes, _)| bytes).map(|(_, finding)| finding)
}

/// Also returns the bytes for each step.
fn on_device(job: &Job<'_>, process: &ProcessTrace, device: u32) -> Option<(u64, Finding)> {
    let steps = process.steps.as_ref()?;
    let thread = steps.steady().next()?.thread;
    let own = Vec::from_iter(steps.steady().filter(|step| step.thread == thread));
    let starts = Vec::from_iter(own.iter().map(|step| step.start));
    let last_step = own.last()?;
    let allocator = process.timeline.allocators.0.get(&device);
    // The floors of readings that only vary also rise, but mostly at the end.
    let of_tensors = allocator.and_then(|one| growth(&floors(&one.allocated, &starts))).filter(|growth| growth.is_even);
    let is_of_tensors = of_tensors.is_some();
    let Growth { bytes, first, last, .. } = of_tensors.or_else(|| {
        let held = process.timeline.memory.get(&device).or(allocator.map(|allocator| &allocator.reserved))?;
        growth(&Vec::from_iter(starts.iter().filter_map(|start| bytes_at(held, start.saturating_sub(1)))))
    })?;

    let [rate, from, to] = [bytes, first, last].map(wording::bytes);
    let whose = phrases::of_process(job.trace, process);
    let what = if is_of_tensors { "The tensors' memory" } else { "The memory" };
    let mut text = format!("{what}{whose} on GPU {device} grows by {rate} a step, from {from} to {to}.");
    let capacity = process.info.process.devices.iter().find(|one| one.id == device).map_or(0, |one| one.memory_bytes);
    // A step needs room above its floor.
    let highest = allocator.and_then(|one| bytes_at(&one.reserved, last_step.start)).unwrap_or(0).max(last);
    if capacity > highest {
        let steps_left = (capacity - highest).div_ceil(bytes);
        text += &format!(" The GPU would be full in {}.", wording::counted(steps_left, "more step"));
    }
    let snapshots = allocator.filter(|_| is_of_tensors).map_or(&[][..], |allocator| &allocator.snapshots);
    let mut remedy = if allocator.is_some() && !is_of_tensors {
        "PyTorch's tensors do not account for it. If their sizes vary, set \
         PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. Otherwise look for a library that allocates by itself."
    } else {
        "Look for what each step keeps, such as a list of tensors, or a loss that is summed without .detach()."
    }
    .to_owned();
    if is_of_tensors && snapshots.is_empty() && process.info.process.imported_from.is_none() {
        remedy += " To find the line, record with --stacks all.";
    }
    let finding = Finding::new(FindingKind::MemoryGrowth, process, (last_step.start, last_step.end), text);
    Some((bytes, Finding { remedy, line: leaking_line(snapshots, starts[0]), ..finding }))
}

/// For each step but the last, the least that was allocated from its start until that of the last. Unlike a reading, that
/// does not depend on where in a step it was taken.
fn floors(allocated: &Series, starts: &[u64]) -> Vec<u64> {
    let place = |ns| allocated.partition_point(|&(at, _)| at < ns);
    let mut floors = Vec::new();
    for pair in starts.windows(2).rev() {
        let own = allocated[place(pair[0])..place(pair[1])].iter().map(|&(_, bytes)| bytes);
        floors.extend(own.chain(floors.last().copied()).min());
    }
    floors.reverse();
    floors
}

/// `levels` has one for each step.
fn growth(levels: &[u64]) -> Option<Growth> {
    let count = levels.len().checked_sub(1).filter(|&count| count >= PARTS)?;
    let (first, last) = (levels[0], levels[count]);
    let grown = last.checked_sub(first).filter(|&grown| grown > last / LEAST_SHARE)?;
    let parts = (0..PARTS).map(|part| [part, part + 1].map(|edge| levels[count * edge / PARTS]));
    let rises = Vec::from_iter(parts.map(|[before, after]| after.saturating_sub(before)));
    if rises.iter().any(|&rise| rise == 0 || rise < stats::median(rises.iter().copied()) / 3) {
        return None;
    }
    let usual = stats::median(levels.windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
    let mean = grown / count as u64;
    let bytes = if usual > mean / 4 * 3 && usual < mean / 4 * 5 { usual } else { mean.max(1) };
    Some(Growth { bytes, first, last, is_even: rises.iter().all(|&rise| rise <= grown / 2) })
}

/// The one whose holding grew most from the first peak of the steady state to the highest, if it made half of the growth.
fn leaking_line(snapshots: &[Snapshot], since: u64) -> Option<Text> {
    let mut peaks = snapshots.iter().filter(|one| !one.is_at_failure && one.at >= since);
    let first = peaks.next()?;
    let last = peaks.max_by_key(|one| one.allocated_bytes)?;
    let grown = |line| last.bytes_of(line).saturating_sub(first.bytes_of(line));
    let line = last.holders.iter().map(|holder| &holder.line).max_by_key(|line| grown(line))?;
    let in_all = last.allocated_bytes.checked_sub(first.allocated_bytes).filter(|&bytes| bytes > 0)?;
    (grown(line) >= in_all / 2).then(|| line.clone())
}
