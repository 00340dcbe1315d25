//! `gputrace record`. It starts the program, attends to it, finishes the traces of the dead and joins the files.

mod attendant;
mod child;
mod signals;
pub mod summary;

use std::ffi::OsString;
use std::path::Path;

use gputrace_agent::{Outcome, Plan, Run, injection, put_away_stale_spools};
use gputrace_core::{Clock, Config, Error, Notice, Result};

use crate::cli::RecordArgs;
use crate::{agent_library, output, text};
use attendant::Attendant;

pub fn run(args: &RecordArgs) -> Result<u8> {
    let show = |notice: &Notice| text::say(&format!("warning: {notice}"));
    let config = args.config()?;
    let recording = record(&args.output, config.clone(), args.windows.max_dumps, &args.command, &show)?;
    summary::lines(&recording, &config).iter().for_each(|line| text::say(line));
    Ok(recording.status)
}

/// Fails only before the program has started. `show` gets each notice once, as soon as it is known.
pub fn record(
    output: &Path,
    config: Config,
    max_dumps: u32,
    command: &[OsString],
    show: &dyn Fn(&Notice),
) -> Result<Outcome> {
    let (plan, folder) = Plan::for_output(output, Clock::start(), config)?;
    let agent = agent_library::unpack()?;
    let plan_json = serde_json::to_string(&plan)
        .map_err(|error| Error::new(format!("cannot pass the options on: {error}"), "Use paths that are UTF-8."))?;

    let mut environment =
        vec![(Plan::VARIABLE, OsString::from(plan_json)), (Plan::AGENT_VARIABLE, agent.clone().into())];
    environment.extend(injection::environment(&agent));
    if let Some(variable) = injection::taken_by_another_tool(&agent) {
        let problem = format!("{variable} named another tool, which will now see nothing");
        show(&Notice::warning(Error::new(problem, "Run one tracer at a time.")));
    }

    for folder in put_away_stale_spools() {
        let beside = folder.parent().unwrap_or(&folder).display();
        text::say(&format!("an earlier recording was killed; `gputrace recover {beside}` finishes its trace"));
    }

    let run = Run::new(plan, command);
    let _attended = run.announce().map_err(|error| output::unwritable(output, &error))?;
    let mut attendant = Attendant::new(&run, max_dumps, show);
    let exit = child::run(command, environment, &mut |pid| attendant.tick(pid))?;
    attendant.answer_alarms();
    // From here on, a failure must not take what was recorded with it.
    let _ = folder.keep();
    let killed = exit.signal().map(|signal| (exit.pid, signal));
    let recording = run.conclude(killed, &|path| path.into(), &mut || attendant.show_notices());
    Ok(Outcome { status: exit.shell_status(), ..recording })
}
