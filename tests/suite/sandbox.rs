//! Runs the real command in a folder of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use gputrace_core::{Batch, Category, CorrelationId, Detail, Slice};
use gputrace_importers::PerfettoReader;
use gputrace_testkit::wait_until;
use serde_json::Value;

pub const GPUTRACE: &str = env!("CARGO_BIN_EXE_gputrace");
/// The default output.
pub const TRACE: &str = "gputrace.pftrace";

pub struct Sandbox {
    folder: tempfile::TempDir,
    environment: Vec<(String, OsString)>,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Outcome {
    /// Asserts that stderr has `text` exactly once.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert_eq!(self.stderr.matches(text).count(), 1, "{text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "{text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn is_complete(&self) -> &Self {
        self.exits(0).says("gputrace: complete: ")
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new() };
        // What samples of the host show depends on the machine's load.
        let sandbox = sandbox.with(gputrace_core::HOST_SAMPLES_VARIABLE, "off");
        sandbox.with("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).with("GPUTRACE", GPUTRACE)
    }

    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((variable.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let names =
            self.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// A shell script, in which `$GPUTRACE` is the command.
    pub fn command(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(&self.folder).envs(self.environment.clone());
        shell
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.command(script).output().unwrap().into()
    }

    /// Runs a script whose input ends once `condition` holds, so that it can wait for that with `cat`.
    #[track_caller]
    pub fn shell_until(&self, script: &str, what: &str, condition: impl FnMut() -> bool) -> Outcome {
        let shell =
            self.command(script).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(what, condition);
        shell.wait_with_output().unwrap().into()
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.shell(&format!("\"$GPUTRACE\" {arguments}"))
    }

    pub fn simulate(&self, options: &str, simulation: &str) -> Outcome {
        self.run(&format!("record {options} -- \"$GPUTRACE\" simulate {simulation}"))
    }

    pub fn report(&self, traces: &str) -> Value {
        self.run(&format!("report --json {traces}")).exits(0).json()
    }

    pub fn slices(&self, category: Category) -> Vec<Slice> {
        slices_in(&self.path(TRACE), category)
    }
}

pub fn batches_in(trace: &Path) -> Vec<Batch> {
    let mut reader = PerfettoReader::open(trace).unwrap();
    let batches = std::iter::from_fn(|| reader.next_batch().unwrap()).collect();
    assert_eq!(reader.damage(), None);
    batches
}

/// By start.
pub fn slices_in(trace: &Path, category: Category) -> Vec<Slice> {
    let mut slices: Vec<_> = batches_in(trace).into_iter().flat_map(|batch| batch.slices).collect();
    slices.retain(|slice| slice.category() == category);
    slices.sort_by_key(|slice| slice.start);
    slices
}

pub fn names(slices: &[Slice]) -> Vec<&str> {
    slices.iter().map(|slice| &*slice.name).collect()
}

pub fn correlation(slice: &Slice) -> CorrelationId {
    match &slice.detail {
        Detail::Op(op) => op.correlation,
        Detail::Call(call) => call.correlation,
        other => panic!("{other:?}"),
    }
}
