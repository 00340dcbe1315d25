//! The tables about a job's ranks, its groups and its collectives.

use std::cmp::Reverse;

use gputrace_analysis::{CollectiveTotal, JobReport, Lateness, LatenessKind, RankReport, StragglerReport};
use gputrace_core::Group;

use super::idle::explain;
use super::view::{Row, View};
use crate::text::{self, bytes, count, counted, duration};

const NAME_WIDTH: usize = 40;
const LIST_WIDTH: usize = 40;
/// How many rows of each table fit.
const RANKS: usize = 4;
const STRAGGLERS: usize = 2;
const GROUPS: usize = 3;

/// Such as "rank 3" or "ranks 0-7, 16".
pub fn list(ranks: &[u32]) -> String {
    let folded = Group::new(ranks).0.replace(',', ", ");
    if ranks.len() == 1 {
        format!("rank {folded}")
    } else if folded.len() <= LIST_WIDTH {
        format!("ranks {folded}")
    } else {
        let first = &folded[..folded[..LIST_WIDTH].rfind(',').unwrap_or(0)];
        format!("{} ({first}, …)", counted(ranks.len() as u64, "rank"))
    }
}

pub fn absent(job: &JobReport) -> Option<String> {
    let of = job.world_size.map(|size| format!(" of the job's {}", count(size.into()))).unwrap_or_default();
    (!job.absent_ranks.is_empty()).then(|| format!("no trace of {}{of}", list(&job.absent_ranks)))
}

/// The slow ranks stand first, and then those that the others waited for most.
pub fn ranks(job: &JobReport, view: &View) -> Vec<String> {
    let place = |rank: &RankReport| job.stragglers.iter().position(|straggler| straggler.rank == rank.rank);
    let mut ranks = Vec::from_iter(&job.ranks);
    ranks.sort_by_key(|rank| (place(rank).unwrap_or(usize::MAX), Reverse(rank.kept_waiting_ns)));
    let headings = ["collectives", "came last", "waited", "kept others waiting", "rank"];
    let mut lines = view.first_rows(&headings, &ranks, RANKS, |rank| {
        let mark = match rank.held_up_by {
            _ if place(rank).is_some() => "  <- the collectives wait for this rank".into(),
            Some(slow) if rank.kept_waiting_ns > rank.waited_ns / 4 => format!("  held up by rank {slow}"),
            _ => String::new(),
        };
        let matched = format!("{} of {}", count(rank.matched), count(rank.collectives));
        let figures = [matched, count(rank.arrived_last), duration(rank.waited_ns), duration(rank.kept_waiting_ns)];
        Row::told(figures, [format!("{}{mark}", rank.rank)])
    });
    lines.extend(job.stragglers.iter().take(STRAGGLERS).flat_map(why));
    let mut more = Vec::from_iter(job.stragglers.iter().skip(STRAGGLERS).map(|straggler| straggler.rank));
    if !more.is_empty() {
        more.sort_unstable();
        lines.push(format!("  also slow: {}", list(&more)));
    }
    if job.ranks.len() > 1 && job.groups.is_empty() {
        lines.push("  who waits for whom is unknown: no collective was found on two ranks".into());
    } else if job.ranks.len() > 1 && !job.absent_ranks.is_empty() {
        lines.push("  the waiting for ranks that have no trace is unknown, and one of them may be slow".into());
    }
    lines
}

fn why(StragglerReport { rank, host, peer, late_ns, why, .. }: &StragglerReport) -> Vec<String> {
    let host = if host.is_empty() { String::new() } else { format!(" on {}", text::name(host, NAME_WIDTH)) };
    let mut lines = vec![format!("  rank {rank}{host} took {} more than rank {peer}", duration(*late_ns))];
    lines.extend(why.iter().map(|reason| format!("  {:>9}  {}", duration(reason.ns), reason_text(reason))));
    lines
}

fn reason_text(Lateness { kind, cause, kernel, .. }: &Lateness) -> String {
    let most = kernel.as_ref().map(|name| format!(", most of all {}", text::name(name, NAME_WIDTH)));
    match (kind, cause) {
        (LatenessKind::Host, Some(cause)) => format!("host time: {}", explain(cause)),
        (LatenessKind::Host, None) => "host time".into(),
        (LatenessKind::SlowerKernels, _) => format!("the same work ran more slowly{}", most.unwrap_or_default()),
        (LatenessKind::MoreWork, _) => format!("it had more work{}", most.unwrap_or_default()),
    }
}

/// Groups of the same ranks say no more than the ranks do.
pub fn groups(job: &JobReport, view: &View) -> Vec<String> {
    if job.groups.iter().all(|group| group.ranks == job.groups[0].ranks) {
        return Vec::new();
    }
    let mut groups = Vec::from_iter(&job.groups);
    groups.sort_by_key(|group| group.slowest_rank.is_none());
    view.first_rows(&["waited", "matched", "group"], &groups, GROUPS, |group| {
        let blame = match (group.waited_for, group.slowest_rank) {
            (Some(member), Some(slow)) if member != slow => {
                format!(": waits for rank {member}, held up by rank {slow}")
            }
            (_, Some(slow)) => format!(": waits for rank {slow}"),
            _ => String::new(),
        };
        let kind = if group.point_to_point { ", point to point" } else { "" };
        Row::told([duration(group.wait_ns), count(group.matched)], [format!("{}{kind}{blame}", list(&group.ranks))])
    })
}

/// What --grep is matched against.
pub fn title(row: &CollectiveTotal) -> String {
    let among = match (&row.group, row.group_size, &row.kernel) {
        (Some(ranks), ..) => list(ranks),
        (None, Some(size), _) => counted(size.into(), "rank"),
        (None, None, Some(kernel)) => text::name(kernel, NAME_WIDTH),
        (None, None, None) => "group unknown".into(),
    };
    match (&row.graph, row.total_ns) {
        (Some(graph), _) => format!("{}, replayed whole, {among}", text::name(graph, NAME_WIDTH)),
        (None, None) => format!("{}, not timed by itself, {among}", row.op.name()),
        (None, Some(_)) => format!("{}, {among}", row.op.name()),
    }
}

pub fn collectives(job: &JobReport, view: &View, usually: usize) -> Vec<String> {
    if job.collectives.is_empty() {
        return vec!["This trace holds no communication. Name kernels of your own with --communication.".into()];
    }
    let rows = Vec::from_iter(job.collectives.iter().filter(|row| view.matches(&title(row))));
    let headings = ["total", "waiting", "transfer", "count", "size", "bus GB/s", "collective"];
    view.first_rows(&headings, &rows, usually, |row| {
        let least = row.bus_gb_per_s_with_waits.map(|speed| format!("≥ {speed:.2}"));
        let at_most = if row.bus_gb_per_s.is_none() && !job.absent_ranks.is_empty() { "≤ " } else { "" };
        let transfer_ns = row.total_ns.zip(row.wait_ns).filter(|_| row.graph.is_none()).map(|(all, ns)| all - ns);
        let cells = [
            row.total_ns.map(duration),
            row.wait_ns.map(duration),
            transfer_ns.map(|ns| format!("{at_most}{}", duration(ns))),
            row.bytes.map(bytes),
            row.bus_gb_per_s.map(|speed| format!("{speed:.2}")).or(least),
        ];
        let [total, waiting, transfer, size, bus] = cells.map(|cell| cell.unwrap_or("-".into()));
        Row::told([total, waiting, transfer, count(row.count), size, bus], [title(row)])
    })
}
