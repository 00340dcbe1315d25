//! Words that several rules use.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use gputrace_core::Text;

use super::replay::{Model, Run};
use crate::timeline::{HostSite, LaunchSite, NameId, ProcessTimeline, TOP_LEVEL};
use crate::trace::{ProcessTrace, Trace};
use crate::{shortened, sorting, stats, wording};

const NAME_WIDTH: usize = 56;

/// Such as "4.00 ms a step", of a total over all that was replayed.
pub fn time(model: &Model<'_>, total_ns: u64) -> String {
    format!("{} {}", wording::duration(model.per_step(total_ns)), period(model))
}

/// Such as "3 kernels a step", or "a kernel every 10 steps".
pub fn often(model: &Model<'_>, count: f64, one: &str, many: &str) -> String {
    let each = count / model.steps;
    if each < 0.75 && model.process.steps.is_some() {
        return format!("{one} every {} steps", (1.0 / each).round().max(2.0));
    }
    match each.round() as u64 {
        0 | 1 => format!("{one} {}", period(model)),
        count => format!("{} {many} {}", wording::count(count), period(model)),
    }
}

pub fn period(model: &Model<'_>) -> &'static str {
    if model.process.steps.is_some() { "a step" } else { "in all" }
}

pub fn name(model: &Model<'_>, name: NameId) -> String {
    shortened(model.process.timeline.names.text(name), NAME_WIDTH)
}

/// Such as " in tokenize". Nothing for a file's top level, which has only its line.
pub fn function(model: &Model<'_>, site: &HostSite) -> String {
    let function = site.function.map(|function| name(model, function)).filter(|function| function != TOP_LEVEL);
    function.map(|function| format!(" in {function}")).unwrap_or_default()
}

/// Such as " of rank 3", or nothing if the trace has only one process with GPU work.
pub fn of_process(trace: &Trace, process: &ProcessTrace) -> String {
    let process = &process.info.process;
    match process.rank {
        _ if trace.processes.iter().filter(|one| !one.timeline.ops.is_empty()).count() < 2 => String::new(),
        Some(rank) => format!(" of rank {rank}"),
        None => format!(" of process {}", process.pid),
    }
}

/// Where an operation was launched.
pub fn line(model: &Model<'_>, run: &Run) -> Option<Text> {
    let timeline = &model.process.timeline;
    source_line(timeline, timeline.stacks.line(model.site(run).stack))
}

/// A stack with no Python in it may have only a library's function for its line, which helps nobody.
pub fn source_line(timeline: &ProcessTimeline, line: Option<NameId>) -> Option<Text> {
    let line = timeline.names.text(line?);
    line.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok()).then(|| line.clone())
}

/// Such as " in aten::mm", or nothing.
pub fn caller(model: &Model<'_>, run: &Run) -> String {
    let site = model.site(run);
    if let Some(operator) = model.process.timeline.operator(site) {
        return format!(" in {}", shortened(operator, NAME_WIDTH));
    }
    let caller = site.thread.zip(run.op.launched()).and_then(|(id, at)| model.host.thread(id).place_at(at));
    caller.map(|span| format!(" in {}", name(model, span.name))).unwrap_or_default()
}

/// Those with one key, and their time.
pub struct Group<K, T> {
    pub key: K,
    pub members: Vec<T>,
    pub total_ns: u64,
}

/// The largest first, and of equals the earliest.
pub fn groups<K: Copy + Eq + Hash, T>(all: impl IntoIterator<Item = (K, u64, T)>) -> Vec<Group<K, T>> {
    let mut indices = HashMap::default();
    let mut groups = Vec::new();
    for (key, ns, member) in all {
        let index = *indices.entry(key).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Group { key, members: Vec::new(), total_ns: 0 });
        }
        groups[index].members.push(member);
        stats::add(&mut groups[index].total_ns, ns);
    }
    sorting::by_key(&mut groups, |group| Reverse(group.total_ns));
    groups
}

/// The one that half of all the time is in longer ones than.
pub fn typical<T: Copy>(members: &[T], ns: impl Fn(T) -> u64) -> Option<T> {
    let mut members = members.to_vec();
    members.sort_by_key(|&member| ns(member));
    let half_ns = stats::sum(members.iter().map(|&member| ns(member))) / 2;
    let mut so_far_ns = 0;
    members.into_iter().find(|&member| {
        stats::add(&mut so_far_ns, ns(member));
        so_far_ns >= half_ns
    })
}

/// A typical run of the launch site whose runs take longest in all, whatever their modules and shapes.
pub fn chief<'a>(model: &Model<'_>, runs: &[&'a Run]) -> Option<&'a Run> {
    let key = |site: &LaunchSite| (site.name, site.queue, site.thread, site.stack, site.source);
    let sites = groups(runs.iter().map(|&run| (key(model.site(run)), run.op.duration_ns(), run)));
    typical(&sites.first()?.members, |run| run.op.duration_ns())
}

pub fn total_ns(runs: &[&Run]) -> u64 {
    stats::sum(runs.iter().map(|run| run.op.duration_ns()))
}
