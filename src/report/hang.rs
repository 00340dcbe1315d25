//! The lines that say which collective a job hangs in.

use gputrace_analysis::{StuckCollective, Waiters};
use gputrace_core::CollectiveOp;

use super::ranks::list;
use crate::text::{self, bytes, counted};

const NAME_WIDTH: usize = 64;
const OTHERS_SHOWN: usize = 3;

pub fn lines(stuck: &StuckCollective) -> Vec<String> {
    let mut line = waiters(&stuck.waiters);
    let lacking = [
        ("missing from it", &stuck.missing_ranks),
        ("not timed to the end", &stuck.unknown_ranks),
        ("with no trace", &stuck.absent_ranks),
    ];
    for (why, ranks) in lacking.iter().filter(|(_, ranks)| !ranks.is_empty()) {
        line += &format!("; {why}: {}", list(ranks));
    }
    if stuck.unidentified > 0 {
        line += &format!("; also missing: {} that no trace shows", counted(stuck.unidentified.into(), "rank"));
    } else if lacking.iter().all(|(_, ranks)| ranks.is_empty()) {
        line += "; none of this trace's ranks is missing from it";
    }
    let mut lines = vec![line];
    lines.extend(stuck.elsewhere.iter().take(OTHERS_SHOWN).map(|other| format!("  {}", waiters(other))));
    lines.extend(text::more(stuck.elsewhere.len(), OTHERS_SHOWN));
    lines
}

fn waiters(Waiters { name, op, communicator, number, bytes: size, waiting_ranks }: &Waiters) -> String {
    let Some(communicator) = communicator else {
        return format!("{} waited in {}", list(waiting_ranks), text::name(name, NAME_WIDTH));
    };
    let what = if *op == CollectiveOp::Unknown { text::name(name, NAME_WIDTH) } else { op.name().into() };
    let number = number.map(|number| format!(" number {number}")).unwrap_or_default();
    let size = size.map(|size| format!(" ({})", bytes(size))).unwrap_or_default();
    let communicator = text::name(communicator, NAME_WIDTH);
    format!("{} waited in {what}{number}{size} of communicator {communicator}", list(waiting_ranks))
}
