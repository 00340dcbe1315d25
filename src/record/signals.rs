//! Passes on to the program the signals that were sent to `record` alone.
//!
//! Ctrl-C, `timeout`, `kill %1` and Slurm signal the program too, and a second Ctrl-C often means "don't save".
//! Nothing in a signal says who else was sent it. So a witness stands in the same process group with every signal
//! blocked: what is pending there went to everyone.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

use gputrace_process::guest;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Handle, SignalsInfo};

use crate::signal_set::SignalSet;

const RELAYED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// For a sender that goes from process to process.
const SENDER_WAIT: Duration = Duration::from_millis(30);

/// `record` outlives these signals from its start on, also after it is dropped.
pub struct Relay(Option<(Handle, JoinHandle<()>)>);

/// The signals that come while the program is being started.
pub struct Caught(Option<SignalsInfo<WithRawSiginfo>>);

impl Caught {
    /// Not those that are ignored, as under nohup: the program must inherit that.
    pub fn from_now_on() -> Self {
        let ignored = SignalSet::of(std::process::id(), "SigIgn");
        let heeded = RELAYED.into_iter().filter(|&signal| ignored.is_some_and(|ignored| !ignored.contains(signal)));
        Self(SignalsInfo::new(heeded).ok())
    }

    pub fn relay_to(self, program: Pid) -> Relay {
        let start = || {
            let signals = self.0?;
            for signal in RELAYED {
                signals.add_signal(signal).ok()?;
            }
            // The witness inherits this thread's mask.
            Some((signals.handle(), guest::spawn("signals", move || relay(signals, program)).ok()?))
        };
        Relay(start())
    }
}

impl Relay {
    /// Dropping it then has less to wait for.
    pub fn stop(&self) {
        if let Some((signals, _)) = &self.0 {
            signals.close();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stop();
        if let Some((_, thread)) = self.0.take() {
            let _ = thread.join();
        }
    }
}

fn relay(mut signals: SignalsInfo<WithRawSiginfo>, program: Pid) {
    let mut witness = Witness::start();
    while let Some(first) = signals.forever().next() {
        std::thread::sleep(SENDER_WAIT);
        let mut received = Vec::from_iter([first].into_iter().chain(signals.pending()));
        received.dedup_by_key(|info| info.si_signo);
        let witnessed = witness.as_ref().and_then(Witness::pending);
        if !witnessed.is_some_and(SignalSet::is_empty) {
            witness = Witness::start();
        }
        let shares_our_group = getpgid(Some(program)) == Ok(getpgrp());
        for info in received {
            // A positive code means the terminal.
            let went_to_all = witnessed.map_or(info.si_code > 0, |pending| pending.contains(info.si_signo));
            if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !(went_to_all && shares_our_group)) {
                let _ = kill_process(program, signal);
            }
        }
    }
}

struct Witness(Child);

impl Witness {
    /// Under another name, so that `pkill gputrace` passes it over.
    fn start() -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("signal").arg("witness").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }

    fn pending(&self) -> Option<SignalSet> {
        SignalSet::of(self.0.id(), "SigBlk").filter(|blocked| !blocked.is_empty())?;
        SignalSet::of(self.0.id(), "ShdPnd")
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
