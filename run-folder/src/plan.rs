//! What the CLI and the agents tell each other: a plan through the environment, and files in the run's folder.
//!
//! For each process the folder has `KEY.part`, its trace so far, and `KEY.info`. A `HASH.notice` is a message for
//! the CLI to show at once; processes with the same message make the same file. A `TIME.alarm` asks it for a dump,
//! and pins that time in every ring until it is answered. So does the `.window` of a watched job. A `KEY.metrics` has
//! a process's latest figures for Prometheus.
//! The `.order` is the last `gputrace start` or `stop`, for processes that have yet to begin. A `HASH.gap` is
//! something that the run lacks, and that none of its parts knows of.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gputrace_core::spool::{Order, Spool};
use gputrace_core::{Clock, Config, Notice, Process, ProcessKey};
use gputrace_writer::{Alarm, AlarmKind, Pin, ProcessMetrics};
use rustix::fs::Access;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::pattern::OutputPattern;
use crate::spools::OwnSpool;
use crate::{drafts, output};

/// Each can cost a ring's worth of disk, for good if the recorder has been killed.
const MAX_ALARMS_WAITING: usize = 12;
/// Of those, this many are left for stalls.
const ROOM_FOR_STALLS: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Paths travel as `OsString`, which need not be UTF-8.
    pub folder: OsString,
    pub output: OutputPattern,
    pub clock: Clock,
    pub config: Config,
    /// `None` for a program that records itself.
    #[serde(default)]
    pub recorder: Option<Address>,
}

/// Of the recorder's socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub(crate) name: String,
    pub(crate) secret: [u64; 2],
}

/// What the CLI needs to finish a process's trace, even one that died before its first segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartInfo {
    pub process: Process,
    pub spool: Option<OsString>,
    pub output: OsString,
}

impl PartInfo {
    /// Its spool, if it is the calling process. That must not open its own again: closing it would drop the lock.
    pub(crate) fn own_spool(&self) -> Option<&'static Spool> {
        OwnSpool::find(self.process.pid, self.spool.as_ref().map(Path::new)).map(|own| &*own.spool)
    }
}

impl Plan {
    pub const VARIABLE: &str = "GPUTRACE_PLAN";
    /// The path of the copy of the agent that carries the plan out.
    pub const AGENT_VARIABLE: &str = "GPUTRACE_AGENT";

    /// Finds out now, before the program starts, whether the output can be written, and makes the folder. That lies
    /// on the same disk, so that finishing is a rename, and an earlier trace stays until there is a new one.
    pub fn for_output(output: &Path, clock: Clock, config: Config) -> gputrace_core::Result<(Self, TempDir)> {
        let unwritable = |cause: io::Error| output::unwritable(output, &cause);
        let here = std::env::current_dir().map_err(unwritable)?;
        let pattern = OutputPattern::parse(output, &here)?;
        let beside = pattern.fixed().map_or_else(|| Ok(pattern.folder().into()), output::folder_for);
        let beside = beside.map_err(unwritable)?;
        rustix::fs::access(&beside, Access::WRITE_OK).map_err(|cause| unwritable(cause.into()))?;
        // Programs empty, remove and remake the folders that they write to, and must not find ours in their way.
        let out_of_the_way = if lies_below(&beside, &here) { drafts::create_in(&here).ok() } else { None };
        let folder = out_of_the_way.map_or_else(|| drafts::create_in(&beside), Ok).map_err(unwritable)?;
        Ok((Self { folder: folder.path().into(), output: pattern, clock, config, recorder: None }, folder))
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    /// Another process's, wherever it now is.
    pub fn spool_of(&self, info: &PartInfo) -> Option<Spool> {
        let path = Path::new(info.spool.as_ref().filter(|_| info.own_spool().is_none())?);
        Spool::open(path).ok().or_else(|| Spool::open(&self.folder().join(path.file_name()?)).ok())
    }

    pub fn part_path(&self, key: ProcessKey) -> PathBuf {
        self.path(key.0, "part")
    }

    pub(crate) fn add_part(&self, info: &PartInfo) -> io::Result<()> {
        self.publish(info.process.key.0, "info", info)
    }

    pub(crate) fn part(&self, key: ProcessKey) -> Option<PartInfo> {
        read(&self.path(key.0, "info"))
    }

    /// By rank.
    pub fn parts(&self) -> Vec<PartInfo> {
        let mut parts = self.read_all::<PartInfo>("info");
        parts.sort_by_key(|info| (info.process.rank, info.process.pid));
        parts
    }

    pub(crate) fn raise(&self, alarm: &Alarm) -> io::Result<()> {
        let left_free = if alarm.kind == AlarmKind::Stall { 0 } else { ROOM_FOR_STALLS };
        let waiting = self.alarms();
        if waiting.len() + left_free >= MAX_ALARMS_WAITING || waiting.iter().any(|other| other.covers(alarm)) {
            return Ok(());
        }
        self.publish(alarm.at.0, "alarm", alarm)
    }

    /// Those that have not been answered, the oldest first.
    pub fn alarms(&self) -> Vec<Alarm> {
        let mut alarms = self.read_all::<Alarm>("alarm");
        alarms.sort_by_key(|alarm| alarm.at);
        alarms
    }

    pub fn dismiss(&self, alarm: &Alarm) {
        let _ = std::fs::remove_file(self.path(alarm.at.0, "alarm"));
    }

    /// The window of a watched job that has yet to be saved.
    pub fn window(&self) -> Option<Pin> {
        read(&self.path(0, "window"))
    }

    pub fn set_window(&self, window: Option<Pin>) -> io::Result<()> {
        self.publish(0, "window", &window)
    }

    pub(crate) fn pins(&self) -> Vec<Pin> {
        self.alarms().iter().map(Alarm::pin).chain(self.window()).collect()
    }

    pub(crate) fn set_metrics(&self, key: ProcessKey, metrics: &ProcessMetrics) -> io::Result<()> {
        self.publish(key.0, "metrics", metrics)
    }

    pub fn metrics(&self, key: ProcessKey) -> Option<ProcessMetrics> {
        read(&self.path(key.0, "metrics"))
    }

    pub fn give(&self, order: Order) -> io::Result<()> {
        self.publish(0, "order", &order)
    }

    pub fn order(&self) -> Order {
        read(&self.path(0, "order")).unwrap_or_default()
    }

    pub(crate) fn post(&self, notice: &Notice) -> io::Result<()> {
        self.publish(hash_of(notice), "notice", notice)
    }

    pub(crate) fn add_gap(&self, gap: &Notice) -> io::Result<()> {
        self.publish(hash_of(gap), "gap", gap)
    }

    pub(crate) fn gaps(&self) -> Vec<Notice> {
        self.read_all("gap")
    }

    pub fn notices(&self) -> Vec<Notice> {
        self.read_all("notice")
    }

    fn path(&self, id: u64, extension: &str) -> PathBuf {
        self.folder().join(format!("{id:016x}.{extension}"))
    }

    /// By renaming, so that a reader never sees half a file.
    fn publish(&self, id: u64, extension: &str, value: &impl Serialize) -> io::Result<()> {
        let draft = self.path(ProcessKey::random().0, "draft");
        std::fs::write(&draft, serde_json::to_vec(value)?)?;
        std::fs::rename(draft, self.path(id, extension))
    }

    fn read_all<T: DeserializeOwned>(&self, extension: &str) -> Vec<T> {
        let paths = self.folder().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
        wanted.filter_map(|path| read(&path)).collect()
    }
}

/// And on the same disk.
fn lies_below(inner: &Path, outer: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    inner.canonicalize().is_ok_and(|inner| inner != outer && inner.starts_with(outer)) && device(inner) == device(outer)
}

fn hash_of(notice: &Notice) -> u64 {
    let mut hasher = DefaultHasher::new();
    notice.problem.hash(&mut hasher);
    hasher.finish()
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}
