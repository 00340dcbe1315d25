//! An allocation that failed. One that a program tries at start-up, and then does without, is no finding.

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::Job;
use crate::timeline::{FailedAllocation, bytes_at};
use crate::trace::ProcessTrace;
use crate::wording;

/// With one part in this many of the GPU reserved and unused, the pieces are to blame.
const FRAGMENTED: u64 = 20;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let failures = job.trace.processes.iter().filter_map(|process| last_failure(job, process));
    failures.min_by_key(|(has_gone_on, finding)| (*has_gone_on, finding.at)).map(|(_, finding)| finding)
}

/// Also returns whether the program launched work afterwards.
fn last_failure(job: &Job<'_>, process: &ProcessTrace) -> Option<(bool, Finding)> {
    let timeline = &process.timeline;
    let settled = process.steps.as_ref().map_or(0, |steps| steps.steady_span().0);
    let mut failures = Vec::from_iter(timeline.failed_allocations.iter().filter(|failure| failure.start >= settled));
    // PyTorch asks the driver twice before it gives up, and those are the same request.
    if failures.iter().max_by_key(|failure| failure.start).is_some_and(|last| last.refusal.is_some()) {
        failures.retain(|failure| failure.refusal.is_some());
    }
    let &&FailedAllocation { start, end, bytes, stack, refusal } =
        failures.iter().max_by_key(|failure| failure.start)?;
    let has_gone_on = timeline.ops.iter().rev().any(|op| op.launched().unwrap_or(op.start) > end);

    let size = bytes.map(|bytes| format!(" of {}", wording::bytes(bytes))).unwrap_or_default();
    let mut text =
        format!("The program{} ran out of memory: an allocation{size} failed", phrases::of_process(job.trace, process));
    let known = refusal.and_then(|refusal| refusal.device);
    let reserved = refusal.and_then(|refusal| refusal.reserved);
    let held = timeline.memory.iter().filter_map(|(&device, held)| Some((bytes_at(held, start)?, device)));
    let held = held.filter(|&(_, device)| known.is_none_or(|known| known == device)).chain(reserved.zip(known));
    let mut capacity = 0;
    if let Some((held, device)) = held.max() {
        text += &format!(", while it held {}", wording::bytes(held));
        capacity = process.info.process.devices.iter().find(|one| one.id == device).map_or(0, |one| one.memory_bytes);
        if capacity > 0 {
            text += &format!(" of the GPU's {}", wording::bytes(capacity));
        }
    }
    let mut spare = 0;
    if let Some(refusal) = refusal {
        text += &format!(". Tensors had {}", wording::bytes(refusal.allocated));
        if let Some(reserved) = reserved {
            text += &format!(" of the {} that PyTorch had reserved", wording::bytes(reserved));
            spare = reserved.saturating_sub(refusal.allocated);
        }
    }
    let mut snapshots = timeline.allocators.0.values().flat_map(|allocator| &allocator.snapshots);
    let snapshot = snapshots.find(|one| one.is_at_failure && one.at == start);
    if let Some(holder) = snapshot.and_then(|snapshot| snapshot.holders.first()) {
        text += &format!(", and {} holds the most, {}", holder.line, wording::bytes(holder.bytes));
    }
    if has_gone_on {
        text += &format!(". It went on, after {}.", wording::counted(failures.len() as u64, "such failure"));
    } else {
        text += ". It launched nothing after that.";
    }
    let remedy = if capacity > 0 && bytes > Some(capacity) {
        "No GPU of this kind has that much. Check how the size is worked out."
    } else if bytes.is_some_and(|bytes| bytes < spare) && spare > capacity / FRAGMENTED {
        "PyTorch had that much to spare, but not in one piece. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    } else {
        "Take a smaller batch, recompute activations, or free what is no longer used. Check what else holds the GPU."
    };
    let finding = Finding {
        remedy: remedy.into(),
        line: snapshot
            .and_then(|one| one.line.clone())
            .or_else(|| phrases::source_line(timeline, timeline.stacks.line(stack))),
        ..Finding::new(FindingKind::OutOfMemory, process, (start, end), text)
    };
    Some((has_gone_on, finding))
}
