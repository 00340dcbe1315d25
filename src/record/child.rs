//! Runs the program with its own stdin and stdout, and outlives the signals that are meant for it.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use gputrace_core::{Error, Result};
use rustix::process::Pid;

use super::signals::{Caught, Relay};

const TICK: Duration = Duration::from_millis(100);

pub struct Exit {
    pub pid: u32,
    status: ExitStatus,
    /// Its witness ends while the trace is finished.
    _relay: Relay,
}

impl Exit {
    pub fn shell_status(&self) -> u8 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }

    /// The name of the signal that ended it.
    pub fn signal(&self) -> Option<String> {
        let signal = self.status.signal()?;
        Some(signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), Into::into))
    }
}

/// Calls `tick` with its pid now and then until the program ends.
pub fn run(command: &[OsString], environment: Vec<(&str, OsString)>, tick: &mut dyn FnMut(u32)) -> Result<Exit> {
    let Some((program, arguments)) = command.split_first() else {
        return Err(Error::new("no program was given", "Put it after `--`."));
    };
    let signals = Caught::from_now_on();
    let mut child =
        Command::new(program).args(arguments).envs(environment).spawn().map_err(|error| cannot_run(program, &error))?;
    let relay = signals.relay_to(Pid::from_child(&child));
    let pid = child.id();
    let status = std::thread::scope(|scope| {
        let (ended, end) = mpsc::channel::<()>();
        let child = &mut child;
        let waiter = scope.spawn(move || {
            let status = child.wait();
            drop(ended);
            status
        });
        while end.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            tick(pid);
        }
        waiter.join().ok().and_then(std::io::Result::ok)
    });
    relay.stop();
    // With SIGCHLD ignored, the kernel keeps no status.
    Ok(Exit { pid, status: status.unwrap_or_default(), _relay: relay })
}

pub fn cannot_run(program: &OsStr, error: &std::io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::NotFound => "Check its spelling and PATH, and a script's #! line.",
        _ => "Check that it is a program and has the x permission.",
    };
    Error::new(format!("cannot run {}: {error}", program.display()), remedy)
}
