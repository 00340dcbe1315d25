//! `gputrace record`. It starts the program, watches over it, finishes the traces of the dead and joins the files.

pub mod child;
pub mod dumps;
mod environment;
#[cfg(feature = "cuda")]
mod preload;
pub mod program_file;
mod signals;
pub mod summary;
mod supervisor;
mod untraced;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use gputrace_core::{Clock, Config, Error, Notice, Result};
use gputrace_run_folder::{Keeper, Outcome, Plan, Run, Server, remove_abandoned_folders, remove_stale_spools};
use tempfile::TempDir;

use crate::cli::RecordArgs;
use crate::exit_status::BAD_INPUT;
use crate::{output, text};
use supervisor::Supervisor;

pub fn run(args: &RecordArgs) -> Result<u8> {
    let config = args.config()?;
    let outcome = record(&args.output, config.clone(), args.windows.max_dumps, &args.command, &warn)?;
    summary::print(&outcome, &config);
    Ok(if outcome.status == 0 && outcome.lacks_a_file() { BAD_INPUT } else { outcome.status })
}

pub fn warn(notice: &Notice) {
    text::say(&format!("warning: {notice}"));
}

/// Fails only before the program has started. `show` gets each notice once, as soon as it is known.
pub fn record(
    output: &Path,
    config: Config,
    max_dumps: u32,
    command: &[OsString],
    show: &dyn Fn(&Notice),
) -> Result<Outcome> {
    Recording::prepare(output, config, command, show)?.run(max_dumps, command, show)
}

/// All that must be there before the program starts.
pub struct Recording {
    pub keeper: Arc<Keeper>,
    server: Option<Server>,
    folder: TempDir,
    environment: Vec<(&'static str, OsString)>,
}

impl Recording {
    pub fn prepare(output: &Path, config: Config, command: &[OsString], show: &dyn Fn(&Notice)) -> Result<Self> {
        let (mut plan, folder) = Plan::for_output(output, Clock::start(), config)?;
        // Without it, only processes that can write to the folder themselves are heard of.
        let server = Server::bind().ok();
        plan.recorder = server.as_ref().map(Server::address);
        let environment = environment::for_program(&plan, command, show)?;

        remove_abandoned_folders();
        for folder in remove_stale_spools() {
            let beside = folder.parent().unwrap_or(&folder).display();
            text::say(&format!("an earlier recording was killed; `gputrace recover {beside}` finishes its trace"));
        }

        let keeper = Keeper::new(Run::new(plan, command)).map_err(|error| output::unwritable(output, &error))?;
        let keeper = Arc::new(keeper);
        let server = server.filter(|server| server.serve(&keeper).is_ok());
        if !keeper.is_registered() {
            let problem = "`gputrace start`, `stop` and `dump` will not find this recording";
            show(&Notice::warning(Error::new(problem, "Make /dev/shm or TMPDIR writable.")));
        }
        Ok(Self { keeper, server, folder, environment })
    }

    /// Fails only if the program cannot be started.
    pub fn run(self, max_dumps: u32, command: &[OsString], show: &dyn Fn(&Notice)) -> Result<Outcome> {
        let Self { keeper, server, folder, environment } = self;
        let mut supervisor = Supervisor::new(&keeper, max_dumps, show);
        let exit = child::run(command, environment, &mut |pid| supervisor.tick(pid))?;
        if let Some(server) = &server {
            server.catch_up();
        }
        supervisor.last_tick();
        // From here on, a failure must not take what was recorded with it.
        let _ = folder.keep();
        let killed = exit.signal().map(|signal| (exit.pid, signal));
        let outcome = keeper.finish(killed, &mut || supervisor.show_notices());
        // Those of children that were killed before they had joined the run.
        remove_stale_spools();
        Ok(Outcome { status: exit.shell_status(), ..outcome })
    }
}
