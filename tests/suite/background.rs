//! A recording that goes on while a test acts on it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use gputrace_testkit::wait_until;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::sandbox::{Outcome, Sandbox};

/// For time that is part of the workload. To wait for something, use [`wait_until`].
pub fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

/// `gputrace record` or `watch`, in a process group of its own that is killed at the latest when this is dropped.
pub struct Background<'a> {
    sandbox: &'a Sandbox,
    recorder: Child,
}

impl Sandbox {
    pub fn start(&self, options: &str, program: &str) -> Background<'_> {
        self.start_under("record", options, program)
    }

    pub fn watch(&self, options: &str, program: &str) -> Background<'_> {
        self.start_under("watch", options, program)
    }

    fn start_under(&self, command: &str, options: &str, program: &str) -> Background<'_> {
        self.write("out", "").write("err", "").write("pid", "");
        let script = format!(
            r#"exec "$GPUTRACE" {command} {options} -- sh -c 'echo $$ >pid; exec "$@"' - {program} >out 2>err"#
        );
        Background { sandbox: self, recorder: self.command(&script).process_group(0).spawn().unwrap() }
    }
}

impl Background<'_> {
    pub fn recorder(&self) -> Pid {
        Pid::from_child(&self.recorder)
    }

    pub fn program(&self) -> Pid {
        wait_until("the program has started", || self.sandbox.text("pid").ends_with('\n'));
        Pid::from_raw(self.sandbox.text("pid").trim().parse().unwrap()).unwrap()
    }

    /// The last number that the program has printed.
    pub fn progress(&self) -> u64 {
        let out = self.sandbox.text("out");
        out.split_inclusive('\n').rev().find_map(|line| line.strip_suffix('\n')?.parse().ok()).unwrap_or(0)
    }

    /// Until the program has printed a number that is this much higher.
    #[track_caller]
    pub fn let_run(&self, more: u64) -> &Self {
        let goal = self.progress() + more;
        wait_until(&format!("the program has printed {goal}"), || self.progress() >= goal);
        self
    }

    pub fn has_said(&self, message: &str) -> bool {
        self.sandbox.text("err").contains(message)
    }

    #[track_caller]
    pub fn wait_for(&self, message: &str) -> &Self {
        wait_until(&format!("stderr has {message:?}"), || self.has_said(message));
        self
    }

    /// Dumps the recording again and again, until a dump's report meets the condition.
    #[track_caller]
    pub fn wait_for_report(&self, what: &str, mut condition: impl FnMut(&Value) -> bool) -> &Self {
        let folder = tempfile::tempdir().unwrap();
        let dump = folder.path().join("dump").display().to_string();
        let command = format!("dump {} -o {dump}", self.program());
        wait_until(what, || {
            self.sandbox.run(&command);
            Path::new(&dump).exists() && condition(&self.sandbox.report(&dump))
        });
        self
    }

    pub fn kill_program(self) -> Outcome {
        kill_process(self.program(), Signal::KILL).unwrap();
        self.wait()
    }

    pub fn kill_everything(self) {
        let program = self.program();
        drop(self);
        wait_until("the program has gone", || !gputrace_run_folder::process_exists(program.as_raw_pid() as u32));
    }

    pub fn wait(mut self) -> Outcome {
        wait_until("record has exited", || self.recorder.try_wait().unwrap().is_some());
        let status = self.recorder.wait().unwrap().code().unwrap_or(-1);
        Outcome { status, stdout: self.sandbox.text("out"), stderr: self.sandbox.text("err") }
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(self.recorder(), Signal::KILL);
        let _ = self.recorder.wait();
    }
}
