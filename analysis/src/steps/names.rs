//! Which of a trace's ranges go by one name, and which of them `--step` means.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use regex_lite::Regex;

use crate::range_names::{PROFILER_STEP, family, without_counts};
use crate::timeline::{NameId, ProcessTimeline, SpanKind};

/// Gives one name to ranges such as "step 1", "step 2"..., but not to "layer 1", "layer 2"..., which come again,
/// if only in a graph's replays.
pub fn join_numbered_ranges(timeline: &mut ProcessTimeline) {
    let mut uses = HashMap::<NameId, usize>::default();
    for span in timeline.ranges() {
        *uses.entry(span.name).or_default() += 1;
    }
    let mut families = BTreeMap::<String, (Vec<NameId>, usize)>::new();
    for (name, count) in uses {
        let (members, all_uses) = families.entry(without_counts(timeline.names.text(name))).or_default();
        members.push(name);
        *all_uses += count;
    }
    let captured: HashSet<_> = timeline.stacks.captures.iter().flat_map(|capture| &capture.ranges).copied().collect();
    let mut renamed = HashMap::default();
    for (family, (members, uses)) in families {
        let is_replayed = members.iter().filter(|member| captured.contains(member)).count() * 2 > members.len();
        if family == PROFILER_STEP || members.len() >= 3 && members.len() * 2 > uses && !is_replayed {
            let joined = timeline.names.id(&family.into());
            renamed.extend(members.into_iter().map(|member| (member, joined)));
        }
    }
    let on_host = timeline.spans.iter_mut().filter(|span| span.kind == SpanKind::Range).map(|span| &mut span.name);
    for name in on_host.chain(timeline.stacks.captures.iter_mut().flat_map(|capture| &mut capture.ranges)) {
        if let Some(&joined) = renamed.get(name) {
            *name = joined;
        }
    }
}

/// The names that `--step` means: that very name, or else those that begin so, or else those that fit it as a pattern.
pub fn chosen_by<'a>(wanted: &str, names: &[(NameId, &'a str)]) -> Vec<(NameId, &'a str)> {
    let numbered = without_counts(wanted);
    let wildcards = format!("^{}$", regex_lite::escape(wanted).replace(r"\*", ".*").replace(r"\?", "."));
    let [wildcards, regex] = [&wildcards, wanted].map(|pattern| Regex::new(pattern).ok());
    let rules: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == wanted,
        &|name| name == numbered || family(name) == wanted,
        &|name| name.starts_with(wanted),
        &|name| wildcards.as_ref().is_some_and(|pattern| pattern.is_match(name)),
        // Numbered ranges have been joined, so a pattern that asks for digits must be given some.
        &|name| regex.as_ref().is_some_and(|regex| regex.is_match(name) || regex.is_match(&with_digits(name))),
    ];
    let matches = rules.iter().map(|rule| Vec::from_iter(names.iter().copied().filter(|&(_, name)| rule(name))));
    matches.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
}

fn with_digits(name: &str) -> String {
    name.split_inclusive(|c: char| !c.is_ascii_uppercase())
        .map(|piece| match piece.strip_prefix('N') {
            Some(rest) if !rest.starts_with(char::is_alphabetic) => format!("0{rest}"),
            _ => piece.into(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_chosen_by_its_name_a_prefix_or_a_pattern() {
        let names = ["run", "run_1(4)", "run_2(4)", "batch N", "step[DECODE bs=8]"];
        let names = Vec::from_iter((0..).map(NameId).zip(names));
        let chosen = |wanted| Vec::from_iter(chosen_by(wanted, &names).iter().map(|(id, _)| id.0));
        assert_eq!(["run", "run_", "run_?(*", "^run_[12]"].map(chosen), [&[0][..], &[1, 2], &[1, 2], &[1, 2]]);
        assert_eq!(["batch 7", r"batch \d+", "step[DECODE", "*DECODE*"].map(chosen), [[3], [3], [4], [4]]);
        assert!(chosen("(").is_empty() && chosen("walk").is_empty());
    }
}
