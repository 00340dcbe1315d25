//! Time on the host that its samples show to be no code of the program's: loading, collecting, and waiting.

use gputrace_core::HostKind;

use super::host_places::{Piece, PlaceTotal, Places};
use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases::{self, Group};
use crate::findings::replay::{Job, Model};
use crate::timeline::{HostSiteId, Loading};
use crate::{stats, wording};

const PLACES_TRIED: usize = 6;
/// Workers that cannot keep up are waited for once in as many steps as there are workers.
const MOST_WORKERS: f64 = 32.0;
const WAITS_TO_RECUR: usize = 3;

pub fn find(job: &Job<'_>) -> Vec<Finding> {
    if job.models.iter().all(|model| model.process.timeline.host.spans.is_empty()) {
        return Vec::new();
    }
    let places = Places::new(job, |kind| kind != HostKind::Code);
    let Some((model, _)) = job.with_most(|model| places.total_ns(model), |&ns| ns) else { return Vec::new() };
    let finding = |place| describe(job, model, place, places.gain_of(model, place.key)?);
    places.of(model).iter().take(PLACES_TRIED).filter_map(finding).collect()
}

fn describe(job: &Job<'_>, model: &Model<'_>, place: &PlaceTotal<'_>, gain_ns: u64) -> Option<Finding> {
    let gap = place.typical()?.gap;
    let site = place.chief(model)?;
    let host = format!("The host{}", phrases::of_process(job.trace, model.process));
    let time = phrases::time(model, place.total_ns);
    let function = phrases::function(model, site);
    let mut sets_pace = false;
    let (kind, what, remedy) = match place.key.kind() {
        HostKind::DataLoader => {
            let loading = chief_loading(model, place);
            sets_pace = loading == Some(Loading::WaitsForWorkers) && waits_regularly(model, place);
            let (what, remedy) = loader_advice(loading);
            (FindingKind::DataLoader, format!("spends {time} {what}"), remedy)
        }
        HostKind::Gc => (
            FindingKind::Gc,
            format!("spends {time} on Python's garbage collection"),
            "Collect less often, and call gc.freeze() once the model is built, so that each collection has less to do.",
        ),
        HostKind::Gil => {
            let holder =
                if site.function.is_some() { format!(", which another thread holds{function}") } else { "".into() };
            let remedy = "Move that thread's work to another process, or into native code that releases the GIL.";
            (FindingKind::Gil, format!("waits {time} for the GIL{holder}"), remedy)
        }
        HostKind::Io => (
            FindingKind::Io,
            format!("waits {time} for a file, a pipe or a socket{function}"),
            "Read ahead or write behind on another thread, or do it less often.",
        ),
        HostKind::Code => return None,
    };
    let text = format!("{host} {what}.{}", place.bursts(model).unwrap_or_default());
    let line = phrases::source_line(&model.process.timeline, site.line);
    let finding = Finding::new(kind, model.process, (gap.start, gap.end), text);
    Some(Finding { remedy: remedy.into(), line, gain_ns, sets_pace, ..finding })
}

fn loader_advice(loading: Option<Loading>) -> (&'static str, &'static str) {
    match loading {
        Some(Loading::WaitsForWorkers) => {
            ("waiting for the data loader's workers", "Raise num_workers, or make each item cheaper to load.")
        }
        Some(Loading::StartsOrStopsWorkers) => (
            "on starting the data loader's workers, and waiting for their first batch",
            "Set persistent_workers=True, or take longer epochs.",
        ),
        Some(Loading::ByItself) => {
            ("in a data loader that has no workers", "Load in other processes: set num_workers above 0.")
        }
        None => ("in the data loader", "Prepare batches ahead, in other threads or processes."),
    }
}

/// A gap in which the workers were started is about that, whatever else it holds.
fn chief_loading(model: &Model<'_>, place: &PlaceTotal<'_>) -> Option<Loading> {
    let loading = |id: HostSiteId| model.process.timeline.host.site(id).loading;
    let mut parts = Vec::new();
    for piece in &place.members {
        let start =
            piece.samples.iter().find_map(|&(id, _)| loading(id).filter(|&at| at == Loading::StartsOrStopsWorkers));
        parts.extend(piece.samples.iter().map(|&(id, ns)| (start.or(loading(id)), piece.gap.weighed(ns), ())));
    }
    phrases::groups(parts).first().and_then(|&Group { key, .. }| key)
}

fn waits_regularly(model: &Model<'_>, place: &PlaceTotal<'_>) -> bool {
    let host = &model.process.timeline.host;
    let is_mostly_waiting = |piece: &&Piece<'_>| {
        let waits = piece.samples.iter().filter(|&&(id, _)| host.site(id).loading == Some(Loading::WaitsForWorkers));
        stats::sum(waits.map(|&(_, ns)| ns)) > piece.ns / 2
    };
    let waits = Vec::from_iter(place.members.iter().filter(is_mostly_waiting));
    waits.len() >= WAITS_TO_RECUR
        && waits.iter().map(|piece| piece.gap.weight).sum::<f64>() >= model.steps / MOST_WORKERS
}

/// While a loader's workers set the pace, a faster step only waits longer for them.
pub fn hide_behind_loader(findings: &mut [Finding]) {
    let Some(loader) = findings.iter().find(|finding| finding.sets_pace).cloned() else { return };
    for finding in findings {
        let is_of_its_job = finding.process == loader.process || finding.rank.and(loader.rank).is_some();
        // A rare stall outlasts the batches that are ready, and a slow rank is slow by comparison.
        let is_hidden =
            !matches!(finding.kind, FindingKind::DataLoader | FindingKind::Compilation | FindingKind::SlowRank);
        if is_of_its_job && is_hidden && finding.gain_ns > 0 {
            let gain = wording::duration(std::mem::take(&mut finding.gain_ns));
            finding.remedy += &format!(" That gains about {gain}, but only once the data loader keeps up.");
        }
    }
}
