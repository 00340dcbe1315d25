//! A recording's folder, as other commands find it. Only its user may enter it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Notice};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::head_start::HeadStart;
use crate::host::{self, process_exists};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::snapshot::Moment;
use crate::{destination, drafts, ended, parts, registry, snapshot};

/// The recorder holds a lock on it for as long as it lives. It is an fcntl lock, which a forked child does not keep.
const DESCRIPTION: &str = "run";

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub plan: Plan,
    /// The recorder's: that of `gputrace record`, or of a program that records itself.
    pub pid: u32,
    pub host: String,
    pub working_folder: OsString,
    pub command: String,
    /// Those that the recorder knows of, whether or not the folder could be told.
    #[serde(skip)]
    pub(crate) gaps: Vec<Notice>,
    #[serde(skip)]
    pub(crate) head_start: HeadStart,
}

/// Says, until it is dropped, that the recorder lives and where its folder is.
pub struct Announcement {
    _locked: File,
    folder: PathBuf,
    is_registered: bool,
}

impl Announcement {
    /// False if no shared folder could be written, so that other commands will not find the recording.
    pub fn is_registered(&self) -> bool {
        self.is_registered
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        registry::remove(&self.folder);
    }
}

impl Run {
    pub fn new(plan: Plan, command: &[OsString]) -> Self {
        Self {
            plan,
            pid: std::process::id(),
            host: host::name(),
            working_folder: std::env::current_dir().unwrap_or_default().into(),
            command: command.join(" ".as_ref()).to_string_lossy().into(),
            gaps: Vec::new(),
            head_start: HeadStart::default(),
        }
    }

    pub(crate) fn announce(&self) -> io::Result<Announcement> {
        let folder = self.plan.folder();
        let file = File::create_new(folder.join(DESCRIPTION))?;
        let _ = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
        io::Write::write_all(&mut &file, &serde_json::to_vec(self)?)?;
        Ok(Announcement { _locked: file, folder: folder.into(), is_registered: registry::add(folder) })
    }

    /// `None` unless it is one of this user's.
    pub fn open(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        if !host::is_this_users(&folder.metadata().ok()?) {
            return None;
        }
        let mut run: Self = serde_json::from_slice(&fs::read(folder.join(DESCRIPTION)).ok()?).ok()?;
        run.plan.folder = folder.into();
        Some(run)
    }

    /// The one that a traced process belongs to, also if its folder has moved.
    pub fn of(plan: &Plan) -> Option<Self> {
        Self::open(plan.folder()).or_else(|| Self::open(&registry::follow(plan.folder())?))
    }

    /// This user's on this host: those that are running, and those whose recorder was killed since the host started.
    pub fn registered() -> Vec<Self> {
        registry::folders().iter().filter_map(|folder| Self::open(folder)).filter(Self::is_on_this_host).collect()
    }

    /// Those whose output was to go into the folder, from any host.
    pub fn all_for(folder: &Path) -> Vec<Self> {
        let Ok(folder) = folder.canonicalize() else { return Vec::new() };
        drafts::remove_abandoned_in(&folder);
        let mut runs = Vec::new();
        // One whose output lies below its working folder has its own folder up there.
        for place in folder.ancestors() {
            let paths = place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let found = paths.filter(|path| drafts::is_drafts(path)).filter_map(|path| Self::open(&path));
            runs.extend(found.filter(|run| place == folder || run.writes_into(&folder)));
        }
        runs
    }

    fn writes_into(&self, folder: &Path) -> bool {
        self.plan.output.folder().canonicalize().is_ok_and(|outputs| outputs == folder)
    }

    pub(crate) fn has_its_folder(&self) -> bool {
        !matches!(self.plan.folder().join(DESCRIPTION).try_exists(), Ok(false))
    }

    /// What the run lacks, and none of its parts knows of.
    pub fn gaps(&self) -> Vec<Notice> {
        let mut gaps = self.gaps.clone();
        gaps.extend(self.plan.gaps().into_iter().filter(|gap| !self.gaps.contains(gap)));
        gaps
    }

    pub fn is_on_this_host(&self) -> bool {
        self.host == host::name()
    }

    /// Whether it was started in the working folder, or writes there.
    pub fn is_near(&self) -> bool {
        let here = std::env::current_dir().unwrap_or_default();
        here == self.working_folder || self.plan.folder().parent() == Some(&here) || self.writes_into(&here)
    }

    pub fn recorder_lives(&self) -> bool {
        let Ok(file) = File::open(self.plan.folder().join(DESCRIPTION)) else { return false };
        match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
            Ok(()) => false,
            Err(Errno::AGAIN | Errno::ACCESS) => true,
            // Some cluster file systems have no locks.
            Err(_) => !self.is_on_this_host() || process_exists(self.pid),
        }
    }

    /// Frees the spools of children that have died while the program runs on, and the rings of those long gone.
    pub fn clean_up_after_children(&self, program: u32) {
        let _lock = self.lock();
        parts::finish_dead_children(&self.plan, program);
        ended::forget_the_oldest(&self.plan, program);
    }

    /// Saves what the recording holds of that moment. `rename` gives the file for each of its outputs.
    pub fn snapshot(&self, moment: Moment, reason: &str, rename: &dyn Fn(&Path) -> PathBuf) -> Outcome {
        let _lock = self.lock();
        snapshot::save(&self.plan, self.gaps(), moment, reason, rename)
    }

    /// Finishes every process's trace, calls `once_finished`, and writes the outputs under the names that `rename`
    /// gives. The folder is removed, unless something failed. `killed` is a pid and the signal that ended it.
    pub fn finish(
        &self,
        killed: Option<(u32, String)>,
        rename: &dyn Fn(&Path) -> PathBuf,
        once_finished: &mut dyn FnMut(),
    ) -> Outcome {
        let _lock = self.lock();
        let folder = self.plan.folder();
        let (mut parts, failures) = parts::finish_all(&self.plan, &self.head_start, killed);
        once_finished();
        for part in &mut parts {
            part.output = rename(&part.output);
        }
        let mut outcome = destination::publish(parts, failures, self.gaps());
        if outcome.failures.is_empty() {
            let _ = fs::remove_dir_all(folder);
            registry::remove(folder);
        } else {
            let problem = format!("what was recorded is kept in {}", folder.display());
            outcome.failures.push(Error::new(problem, "Mend that, and run `gputrace recover` in the folder above it."));
        }
        outcome
    }

    /// Keeps other commands from its files until the result is dropped.
    pub fn lock(&self) -> Option<FolderLock> {
        File::create(self.plan.folder().join("lock")).ok().filter(|file| file.lock().is_ok()).map(FolderLock)
    }
}

/// An flock, because it must keep other threads out too.
pub struct FolderLock(File);

impl Drop for FolderLock {
    /// Closing is not enough: a child that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
