//! `gputrace start`, `stop` and `dump`. They reach the program through its spools and its folder, which only the
//! same user can open, and so also work after `record` has been killed.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputrace_core::spool::Spool;
use gputrace_core::{Error, Result, Schedule, Timestamp};
use gputrace_run_folder::{Moment, Run, process_exists};
use gputrace_writer::Pin;

use crate::cli::{DumpArgs, RecordingChoice};
use crate::exit_status::BAD_INPUT;
use crate::record::summary;
use crate::{output, text};

const ANSWER_WAIT: Duration = Duration::from_secs(5);

pub fn start(which: &RecordingChoice) -> Result<u8> {
    for run in choose(which)? {
        let asked_at = run.plan.clock.now();
        let answered = order(&run, true);
        if run.plan.config.sampling.is_some() {
            pin_window(&run, asked_at)?;
        }
        let processes = answered?;
        let who =
            if processes == 0 { "once the program starts its GPU".into() } else { text::counted(processes, "process") };
        text::say(&format!("recording {who}"));
    }
    Ok(0)
}

pub fn stop(which: &RecordingChoice) -> Result<u8> {
    let runs = choose(which)?;
    let mut windows = Vec::new();
    for run in &runs {
        let now = run.plan.clock.now();
        windows.push(run.plan.window().map(|window| Pin { until: window.until.min(now), ..window }));
        order(run, false)?;
    }
    Ok(runs.iter().zip(windows).map(|(run, window)| save_at_stop(run, window)).max().unwrap_or(0))
}

/// It begins only now, when every process times all its work. The rings keep it until `stop` has saved it.
fn pin_window(run: &Run, asked_at: Timestamp) -> Result<()> {
    let plan = &run.plan;
    if plan.window().is_some_and(|open| open.until > asked_at) {
        return Ok(());
    }
    let until = asked_at.plus(Schedule::LONGEST_WATCHED_WINDOW.as_nanos() as u64);
    plan.set_window(Some(Pin { from: plan.clock.now(), until }))
        .map_err(|error| output::unwritable(plan.folder(), &error))
}

fn save_at_stop(run: &Run, window: Option<Pin>) -> u8 {
    if run.plan.config.sampling.is_none() {
        // A pipe can take only the final trace.
        let rename = |path: &Path| if output::is_special(path) { output::numbered(path, "dump") } else { path.into() };
        return save(run, Moment::Now, "gputrace stop", &rename);
    }
    let Some(window) = window else {
        text::say("no window was open. `gputrace start` opens one, and `gputrace dump` saves the ring.");
        return 0;
    };
    // Not to the output, which the ring replaces at the end.
    let status = save(run, Moment::Window(window), "gputrace stop", &|path| output::numbered(path, "window"));
    if status == 0 {
        let _ = run.plan.set_window(None);
    }
    status
}

pub fn dump(args: &DumpArgs) -> Result<u8> {
    let chosen = args.output.as_deref().map(output::checked).transpose()?;
    let rename = |path: &Path| chosen.clone().unwrap_or_else(|| output::numbered(path, "dump"));
    Ok(choose(&args.which)?.iter().map(|run| save(run, Moment::Now, "gputrace dump", &rename)).max().unwrap_or(0))
}

fn save(run: &Run, moment: Moment, command: &str, rename: &dyn Fn(&Path) -> PathBuf) -> u8 {
    let saved = run.snapshot(moment, &format!("`{command}` asked for it"), rename);
    if saved.processes.is_empty() && saved.failures.is_empty() {
        text::say("no trace was written: the program has not started its GPU yet");
    } else {
        summary::print(&saved, &run.plan.config);
    }
    if saved.failures.is_empty() { 0 } else { BAD_INPUT }
}

/// Returns, once they have obeyed, how many processes there are.
fn order(run: &Run, starts: bool) -> Result<u64> {
    let _lock = run.lock();
    let plan = &run.plan;
    let live_spools =
        || plan.parts().into_iter().filter_map(|info| Some((plan.spool_of(&info).filter(Spool::owner_lives)?, info)));
    // A program that records itself gives orders of its own.
    let order = live_spools().map(|(spool, _)| spool.control_block().order()).fold(plan.order(), Ord::max).next(starts);
    plan.give(order).map_err(|error| output::unwritable(plan.folder(), &error))?;
    for (spool, _) in live_spools() {
        spool.control_block().give(order);
        spool.control_block().flush_requested.store(true, Relaxed);
    }
    let deadline = Instant::now() + ANSWER_WAIT;
    while let Some((_, late)) = live_spools().find(|(spool, _)| spool.control_block().status().obeyed < order) {
        if Instant::now() > deadline {
            return Err(Error::new(
                format!("{} does not answer", late.process.title()),
                "If it is stopped, it will obey when it runs again.",
            ));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    match plan.parts().iter().find(|info| info.spool.is_none() && process_exists(info.process.pid)) {
        Some(info) => Err(Error::new(
            format!("{} cannot be reached, because its spool is not shared", info.process.title()),
            format!("Give /dev/shm {}.", Spool::room_needed()),
        )),
        None => Ok(live_spools().count() as u64),
    }
}

fn choose(which: &RecordingChoice) -> Result<Vec<Run>> {
    let has_a_live_process =
        |run: &Run| run.plan.parts().iter().filter_map(|info| run.plan.spool_of(info)).any(|spool| spool.owner_lives());
    let mut runs = Run::registered();
    runs.retain(|run| run.recorder_lives() || has_a_live_process(run));
    if let Some(pid) = which.pid {
        runs.retain(|run| run.pid == pid || run.plan.parts().iter().any(|info| info.process.pid == pid));
    } else if !which.all && runs.iter().any(Run::is_near) {
        runs.retain(Run::is_near);
    }
    match runs.len() {
        0 => Err(Error::new(
            format!(
                "no recording of yours{} is running on this host",
                which.pid.map(|pid| format!(" with pid {pid}")).unwrap_or_default()
            ),
            "Start one with `gputrace watch` or `record`, and run this as the same user, in the same container.",
        )),
        count if count > 1 && !which.all => {
            let listed =
                Vec::from_iter(runs.iter().map(|run| format!("{} ({})", run.pid, text::name(&run.command, 40))));
            Err(Error::new(
                format!("{count} recordings are running: {}", listed.join(", ")),
                "Give one's pid, or --all.",
            ))
        }
        _ => Ok(runs),
    }
}
