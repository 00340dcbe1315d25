//! `gputrace diff`.

use std::path::Path;

use gputrace_analysis::{Change, Diff, Grouping, IdleChange, Judgement, Profile, Status, Timing};
use gputrace_core::Result;
use serde::Serialize;

use crate::cli::{By, CutArgs, DiffArgs};
use crate::exit_status::FAILED_CHECK;
use crate::input::Input;
use crate::report;
use crate::text::{self, Tone, counted, duration, printable};

const CHANGES_SHOWN: usize = 20;
const CAUSES_SHOWN: usize = 5;
const NAME_WIDTH: usize = 64;

#[derive(Serialize)]
struct DiffJson<'a> {
    #[serde(flatten)]
    diff: &'a Diff,
    /// Why `--fail-above` failed. Empty if it passed, or was not given.
    failures: &'a [String],
}

pub fn run(args: &DiffArgs) -> Result<u8> {
    let by = match args.by {
        By::Kernel => Grouping::Kernel,
        By::Range => Grouping::Range,
        By::Op => Grouping::Op,
        By::Stack => Grouping::Stack,
        By::Module | By::Shape => {
            let remedy = "Use --by op or --by stack, or `gputrace report` on each.";
            return Err(gputrace_core::Error::new("diff does not compare by module or by shape", remedy));
        }
        By::Collective => {
            let remedy = "Use --by kernel, where they are marked, or `gputrace report --by collective` on each.";
            return Err(gputrace_core::Error::new("diff does not compare by collective", remedy));
        }
    };
    let profile = |path: &Path| -> Result<_> {
        Ok(Profile::new(&Input::find(&[path.into()])?.trace(CutArgs::default(), args.step.as_deref())?, by))
    };
    let diff = Diff::new(profile(&args.base)?, profile(&args.new)?, by);
    let failures = args.fail_above.map(|percent| failures(&diff, percent)).unwrap_or_default();
    let mut lines = screen(&diff);
    if let Some(percent) = args.fail_above {
        lines.push(String::new());
        lines.extend(failures.iter().map(|why| text::paint(&printable(&format!("FAILED: {why}")), Tone::Bad)));
        if failures.is_empty() {
            lines.push(text::paint(&passed(&diff, percent), Tone::Good));
        }
    }
    let output = if args.json { text::json(&DiffJson { diff: &diff, failures: &failures })? } else { lines.join("\n") };
    text::print(&(output + "\n"))?;
    Ok(if failures.is_empty() { 0 } else { FAILED_CHECK })
}

fn failures(diff: &Diff, percent: f64) -> Vec<String> {
    let mut failures = Vec::new();
    for (name, side) in [("base", &diff.base), ("new", &diff.new)] {
        if !side.verdict.complete {
            failures.push(format!("the {name} trace is incomplete"));
        }
        if side.gpu_ops == 0 {
            failures.push(format!("the {name} trace holds no GPU work"));
        } else if side.unknown_ops * 2 > side.gpu_ops as u64 {
            failures.push(format!("the {name} trace has too few samples"));
        }
    }
    let slower = |row: &Change| format!("{} is slower by {}", name(diff, row), change(row));
    let totals = diff.step.iter().map(|step| (step, &diff.idle[..])).chain([(&diff.total, &[][..])]);
    for (total, idle) in totals {
        match total.judge(percent) {
            Judgement::Passes => {}
            Judgement::Slower => failures.push(slower(total) + &what_grew(diff, total, idle).unwrap_or_default()),
            Judgement::TooNoisy(most) => failures.push(format!(
                "{} is too noisy to tell: it may be up to {most:.0}% slower. Record more steps, or allow more.",
                total.name
            )),
        }
    }
    failures.extend(diff.slower_rows(percent).map(slower));
    failures
}

/// The row or the cause of idle time that grew most, if it explains a fair part of the total's growth.
fn what_grew(diff: &Diff, total: &Change, idle: &[IdleChange]) -> Option<String> {
    let rows = diff.changes.iter().filter(|row| !matches!(row.status, Status::Same | Status::Unknown));
    let on_gpu = rows.map(|row| (row.new_ns.saturating_sub(row.base_ns), format!("in {}", name(diff, row))));
    let idle = idle.iter().map(|one| (growth_ns(one), format!("idle time because {}", report::explain(&one.cause))));
    let (most_ns, what) = on_gpu.chain(idle).max_by_key(|(ns, _)| *ns)?;
    (most_ns >= total.new_ns.saturating_sub(total.base_ns) / 5).then(|| format!(": {} more {what}", duration(most_ns)))
}

fn growth_ns(idle: &IdleChange) -> u64 {
    idle.new_ns.saturating_sub(idle.base_ns)
}

fn passed(diff: &Diff, percent: f64) -> String {
    match &diff.step {
        None => format!(
            "passed: the GPU time is not {percent}% slower. With no steps to compare, the host's time is not judged."
        ),
        Some(step) if step.change_pct.is_some_and(|change| change > percent) => format!(
            "passed: the GPU time is not {percent}% slower, and the step's {} is no more than runs of one program differ",
            change(step)
        ),
        Some(_) => format!("passed: nothing is {percent}% slower"),
    }
}

fn screen(diff: &Diff) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, side) in [("base", &diff.base), ("new", &diff.new)] {
        if !side.verdict.complete {
            lines.extend(report::verdict_lines(&side.verdict, false).iter().map(|line| format!("{name}: {line}")));
        }
    }
    lines.extend(sampling(diff));
    if let Some(step) = &diff.step {
        lines.push(summary(&format!("Step time, over {} and {} steps", diff.base.steps, diff.new.steps), step));
    }
    let unit = if diff.per_step { "for each step" } else { "in all" };
    lines.push(summary(&format!("GPU time {unit}, without communication"), &diff.total));
    let (unknown, known): (Vec<_>, Vec<_>) = diff.changes.iter().partition(|row| row.status == Status::Unknown);
    let (same, changed): (Vec<_>, Vec<_>) = known.into_iter().partition(|row| row.status == Status::Same);
    let noun = match diff.by {
        Grouping::Kernel => "kernel",
        Grouping::Range => "range",
        Grouping::Op => "operator",
        Grouping::Stack => "stack",
    };
    if !changed.is_empty() {
        lines.extend([
            String::new(),
            format!("{:>9} {:>9} {:>8} {:>7} {:>15}  {noun}", "base", "new", "change", "noise", "count"),
        ]);
    }
    for row in changed.iter().take(CHANGES_SHOWN) {
        let [base, new] = [row.base_count, row.new_count].map(|count| format!("{}", (count * 10.0).round() / 10.0));
        let count = if base == new { base } else { format!("{base} -> {new}") };
        let noise = match row.noise_pct {
            Some(noise) if row.status != Status::Removed => format!("±{noise:.1}%"),
            _ => String::new(),
        };
        let [base, new] = [row.base_ns, row.new_ns].map(duration);
        lines.push(format!("{base:>9} {new:>9} {:>8} {noise:>7} {count:>15}  {}", change(row), name(diff, row)));
    }
    lines.extend(text::more(changed.len(), CHANGES_SHOWN));
    lines.push(format!("{} within the noise", counted(same.len() as u64, noun)));
    if !unknown.is_empty() {
        lines.push(format!("{} not compared, for want of a sample", counted(unknown.len() as u64, noun)));
    }
    lines.extend(idle_lines(diff));
    lines
}

fn sampling(diff: &Diff) -> Option<String> {
    let which = match [&diff.base, &diff.new].map(|side| side.verdict.timing == Timing::Sampled) {
        [false, false] => return None,
        [true, true] => return Some("Both traces are sampled, and the noise includes their errors.".into()),
        [true, false] => "base",
        [false, true] => "new",
    };
    Some(format!("Only the {which} trace is sampled. Timing every launch slows the other's host, and so its steps."))
}

fn summary(title: &str, total: &Change) -> String {
    let noise = total.noise_pct.map(|noise| format!(", noise ±{noise:.1}%")).unwrap_or_default();
    let [from, to] = [total.base_ns, total.new_ns].map(duration);
    let verdict = if total.status == Status::Same { "within the noise" } else { word(total) };
    format!("{title}: {from} -> {to} ({}{noise}): {verdict}", change(total))
}

/// The causes that explain a part of a change in the step's time.
fn idle_lines(diff: &Diff) -> Vec<String> {
    let Some(step) = diff.step.as_ref().filter(|step| step.status != Status::Same) else { return Vec::new() };
    let size_ns = |one: &IdleChange| one.new_ns.abs_diff(one.base_ns);
    let mut causes =
        Vec::from_iter(diff.idle.iter().filter(|one| size_ns(one) > step.new_ns.abs_diff(step.base_ns) / 10));
    causes.sort_by_key(|one| std::cmp::Reverse(size_ns(one)));
    let mut lines = Vec::new();
    if !causes.is_empty() {
        lines.extend([String::new(), format!("{:>9} {:>9}  why the GPU waited, in the mean step", "base", "new")]);
    }
    for one in causes.into_iter().take(CAUSES_SHOWN) {
        let [base, new] = [one.base_ns, one.new_ns].map(duration);
        lines.push(format!("{base:>9} {new:>9}  {}", report::explain(&one.cause)));
    }
    lines
}

/// Stacks begin alike, so a long one keeps its end.
fn name(diff: &Diff, row: &Change) -> String {
    match row.name.char_indices().nth_back(NAME_WIDTH - 2) {
        Some((cut @ 2.., _)) if diff.by == Grouping::Stack => format!("…{}", printable(&row.name[cut..])),
        _ => text::name(&row.name, NAME_WIDTH),
    }
}

fn change(row: &Change) -> String {
    match (row.status, row.change_pct) {
        (Status::Added | Status::Removed, _) | (_, None) => word(row).into(),
        (_, Some(percent)) => format!("{percent:+.1}%"),
    }
}

fn word(row: &Change) -> &'static str {
    match row.status {
        Status::Slower => "slower",
        Status::Faster => "faster",
        Status::Added => "added",
        Status::Removed => "removed",
        Status::Same => "no change",
        Status::Unknown => "unknown",
    }
}
