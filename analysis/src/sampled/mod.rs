//! Completes a sampled trace's timeline, so that every other answer works on it as on a full one.
//!
//! Each launch that was not timed becomes an operation. Its launch is as recorded. Its duration is what the samples
//! lead one to expect, and its place follows from its stream's order and from the timed work around it.

mod durations;
mod placement;
mod stretch;

use crate::timeline::ProcessTimeline;

/// Leaves a full trace as it is.
pub fn complete(timeline: &mut ProcessTimeline) {
    let Some(samples) = &mut timeline.samples else { return };
    let mut evidence = std::mem::take(&mut samples.evidence);
    timeline.ops.sort_unstable_by_key(|op| (op.launched(), op.start));
    let expected_ns = durations::estimate(timeline);
    placement::place(timeline, &mut evidence, &expected_ns);
    timeline.add_copy_sizes(evidence.copies);
    timeline.sort_ops();
}
