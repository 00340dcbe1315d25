//! The recorder's hold on its folder. The program may remove that folder, or lose the right to write there.
//!
//! So the recorder keeps every part open. If the folder goes, the run moves to a temporary one, whose parts are links
//! to those open files, and the processes write on unaware. It also makes files for a process that cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Mutex;

use gputrace_core::spool::{Order, Spool};
use gputrace_core::{Error, Notice, ProcessKey};
use gputrace_process::guest::lock;
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use crate::messages::Request;
use crate::outcome::Outcome;
use crate::plan::PartInfo;
use crate::run::{Announcement, Run};
use crate::{drafts, registry, spools};

const MAX_GAPS: usize = 64;

pub struct Keeper(Mutex<State>);

struct State {
    run: Run,
    /// One for each folder that the run has had.
    announcements: Vec<Announcement>,
    /// By name. `None` for one that found no descriptor to spare.
    parts: BTreeMap<String, Option<File>>,
    infos: BTreeMap<ProcessKey, PartInfo>,
    order: Order,
    /// The parts that the last listing lacked. They go after the next, because a folder is removed file by file.
    missing: BTreeSet<String>,
    /// The recorder is about to remove the folder itself.
    is_ending: bool,
}

impl Keeper {
    /// Also announces the run.
    pub fn new(run: Run) -> io::Result<Self> {
        Ok(Self(Mutex::new(State {
            announcements: vec![run.announce()?],
            run,
            parts: BTreeMap::new(),
            infos: BTreeMap::new(),
            order: Order::default(),
            missing: BTreeSet::new(),
            is_ending: false,
        })))
    }

    /// False if other commands will not find the recording.
    pub fn is_registered(&self) -> bool {
        lock(&self.0).announcements.iter().any(Announcement::is_registered)
    }

    /// The run, wherever its folder now is.
    pub fn run(&self) -> Run {
        let mut state = lock(&self.0);
        state.move_if_removed();
        state.run.clone()
    }

    /// See [`Run::finish`].
    pub fn finish(&self, killed: Option<(u32, String)>, once_finished: &mut dyn FnMut()) -> Outcome {
        let run = self.run();
        lock(&self.0).is_ending = true;
        let outcome = run.finish(killed, &|path| path.into(), once_finished);
        lock(&self.0).announcements.clear();
        // What is left for `recover` must outlast our descriptors.
        for entry in run.plan.folder().read_dir().into_iter().flatten().flatten() {
            let copy = entry.path().with_extension("copy");
            if entry.path().is_symlink() && fs::copy(entry.path(), &copy).is_ok() {
                let _ = fs::rename(copy, entry.path());
            }
        }
        outcome
    }

    /// Call now and then while the program runs.
    pub fn prepare_to_finish(&self) {
        let run = self.run();
        let head_start = run.head_start.further(&run.plan);
        lock(&self.0).run.head_start = head_start;
    }

    pub fn traces(&self, pid: u32) -> bool {
        lock(&self.0).infos.values().any(|info| info.process.pid == pid)
    }

    /// Has every trace of the run say what it lacks.
    pub fn add_gap(&self, gap: Notice) {
        lock(&self.0).add_gap(gap);
    }

    /// Takes hold of what has come into the folder unannounced, and lets go of what has been cleared away.
    pub fn refresh(&self) {
        let state = &mut *lock(&self.0);
        let listed = state.run.plan.folder().read_dir().into_iter().flatten().flatten();
        let names = BTreeSet::from_iter(listed.filter_map(|entry| entry.file_name().into_string().ok()));
        let infos = state.run.plan.parts();
        let order = state.run.plan.order();
        if state.move_if_removed() {
            return;
        }
        state.order = state.order.max(order);
        for info in infos {
            state.infos.insert(info.process.key, info);
        }
        for name in names.iter().filter(|name| key_of(name).is_some()) {
            if !state.parts.contains_key(name) {
                let _ = state.open(name);
            }
        }
        let missing = BTreeSet::from_iter(state.parts.keys().filter(|name| !names.contains(*name)).cloned());
        for name in missing.intersection(&state.missing) {
            state.parts.remove(name);
        }
        state.missing = missing;
        let keys = BTreeSet::from_iter(state.parts.keys().filter_map(|name| key_of(name)));
        state.infos.retain(|key, _| keys.contains(key));
    }

    /// The sender may have fewer rights than the recorder, so nothing that it says is trusted.
    pub(crate) fn carry_out(&self, request: Request, file: Option<File>) -> io::Result<Option<File>> {
        let mut state = lock(&self.0);
        state.move_if_removed();
        match request {
            Request::Hold(name) | Request::Open(name) | Request::Remove(name) if key_of(&name).is_none() => {
                return Err(io::Error::other(format!("{name} is not the name of a part")));
            }
            Request::Hold(name) => {
                // It will be opened again through a link, with the recorder's rights.
                let file = file.filter(is_writable_file).ok_or(io::ErrorKind::InvalidInput)?;
                state.hold(name, file)?;
            }
            Request::Open(name) => return state.open_or_create(&name).map(Some),
            Request::Remove(name) => {
                let _ = fs::remove_file(state.run.plan.folder().join(&name));
                state.parts.remove(&name);
            }
            Request::Describe(info) => state.describe(*info)?,
            Request::Raise(alarm) => state.run.plan.raise(&alarm)?,
            Request::Metrics(key, metrics) => state.run.plan.set_metrics(key, &metrics)?,
            Request::Post(notice) => state.run.plan.post(&notice)?,
            Request::NotTraced(gap) => state.add_gap(gap),
            Request::Ping => {}
        }
        Ok(None)
    }
}

impl State {
    fn add_gap(&mut self, mut gap: Notice) {
        if self.run.gaps.iter().filter(|known| known.severity == gap.severity).count() >= MAX_GAPS {
            gap.problem = "more processes are not in the trace than are listed".into();
        }
        if !self.run.gaps.contains(&gap) {
            // For dumps and `recover`. On a full disk, the copy in memory still reaches the final trace.
            let _ = self.run.plan.add_gap(&gap);
            self.run.gaps.push(gap);
        }
    }

    fn open(&mut self, name: &str) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).open(self.run.plan.folder().join(name))?;
        self.hold(name.into(), file.try_clone()?)?;
        Ok(file)
    }

    fn open_or_create(&mut self, name: &str) -> io::Result<File> {
        match File::create_new(self.run.plan.folder().join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.open(name),
        }
    }

    fn hold(&mut self, name: String, file: File) -> io::Result<()> {
        if self.parts.get(&name).is_some_and(Option::is_some) {
            return Ok(());
        }
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let has_room = (self.parts.values().flatten().count() as u64) < allowed;
        // It was made in a folder that the run has left.
        let is_elsewhere = self.run.plan.folder().join(&name).symlink_metadata().is_err();
        if is_elsewhere && self.announcements.len() > 1 {
            link(self.run.plan.folder(), &name, &file)?;
        }
        self.parts.insert(name, (has_room || is_elsewhere).then_some(file));
        Ok(())
    }

    fn describe(&mut self, mut info: PartInfo) -> io::Result<()> {
        let plan = &self.run.plan;
        if let Some(written) = plan.part(info.process.key) {
            self.infos.insert(written.process.key, written);
            return Ok(());
        }
        if !plan.output.could_give(Path::new(&info.output)) {
            return Err(io::Error::other("its output's name would lead to another folder"));
        }
        let path = info.spool.as_ref().map(Path::new).filter(|path| spools::is_path_for(path, &info.process));
        // A program that records itself must not open its own spool, and knows its orders.
        if info.own_spool().is_none() {
            match path.and_then(|path| Spool::open(path).ok()) {
                Some(spool) => spool.control_block().give(plan.order()),
                None => info.spool = None,
            }
        }
        plan.add_part(&info)?;
        self.infos.insert(info.process.key, info);
        Ok(())
    }

    /// Returns whether the folder had gone.
    fn move_if_removed(&mut self) -> bool {
        if self.is_ending || self.run.has_its_folder() {
            return false;
        }
        // Never to where it was: the program may be about to make that folder, and fail if it is there.
        for place in [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()] {
            if self.move_into(&place).is_ok() {
                break;
            }
        }
        true
    }

    fn move_into(&mut self, place: &Path) -> io::Result<()> {
        let folder = drafts::create_in(place)?;
        let mut run = self.run.clone();
        run.plan.folder = folder.path().into();
        let mut lost = BTreeSet::new();
        for (name, file) in &self.parts {
            match file {
                Some(file) => link(folder.path(), name, file)?,
                None => lost.extend(key_of(name)),
            }
        }
        for info in self.infos.values().filter(|info| !lost.contains(&info.process.key)) {
            run.plan.add_part(info)?;
        }
        for gap in &run.gaps {
            run.plan.add_gap(gap)?;
        }
        run.plan.give(self.order)?;
        self.announcements.push(run.announce()?);
        registry::redirect(self.announcements[0].folder(), &folder.keep());
        self.run = run;
        self.parts.retain(|_, file| file.is_some());
        self.infos.retain(|key, _| !lost.contains(key));
        if !lost.is_empty() {
            self.add_gap(Notice::failure(Error::new(
                format!("the output's folder was removed with the traces of {} processes in it", lost.len()),
                "Give -o a folder that the program leaves alone, or raise `ulimit -n`.",
            )));
        }
        Ok(())
    }
}

fn link(folder: &Path, name: &str, file: &File) -> io::Result<()> {
    symlink(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), folder.join(name))
}

fn is_writable_file(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file())
        && rustix::fs::fcntl_getfl(file).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::RDWR)
}

/// Whose part it is, if the name is that of a part in the folder itself.
fn key_of(name: &str) -> Option<ProcessKey> {
    let (key, rest) = name.strip_suffix(".part")?.split_at_checked(16)?;
    let is_generation = rest.strip_prefix('.').is_some_and(|number| number.parse::<u64>().is_ok());
    if !(rest.is_empty() || rest == "-whole" || is_generation) {
        return None;
    }
    u64::from_str_radix(key, 16).ok().map(ProcessKey)
}

#[cfg(test)]
mod tests {
    use gputrace_core::{Clock, Config, Process};

    use super::*;
    use crate::plan::Plan;

    const PART: &str = "0000000000000007.part";

    fn keeper(place: &Path, output: &str) -> Keeper {
        let (plan, folder) = Plan::for_output(&place.join(output), Clock::start(), Config::default()).unwrap();
        let _ = folder.keep();
        Keeper::new(Run::new(plan, &[])).unwrap()
    }

    #[test]
    fn only_parts_in_the_folder_can_be_asked_for() {
        let place = tempfile::tempdir().unwrap();
        let keeper = keeper(place.path(), "t");
        for name in ["run", "../0000000000000007.part", "0000000000000007/../../x.part", "0000000000000007.info", ""] {
            assert!(keeper.carry_out(Request::Open(name.into()), None).is_err(), "{name}");
            assert!(keeper.carry_out(Request::Remove(name.into()), None).is_err(), "{name}");
        }
        assert!(keeper.carry_out(Request::Open(PART.into()), None).unwrap().is_some());
        let read_only = File::open(keeper.run().plan.folder().join(PART)).unwrap();
        assert!(keeper.carry_out(Request::Hold("0000000000000008.part".into()), Some(read_only)).is_err());
    }

    #[test]
    fn a_process_cannot_choose_another_output_or_have_another_file_removed() {
        let place = tempfile::tempdir().unwrap();
        let keeper = keeper(place.path(), "t.%q{RANK}");
        let describe = |output: &str| {
            let spool = Some(place.path().join("precious").into());
            let info = PartInfo { process: Process::default(), spool, output: place.path().join(output).into() };
            keeper.carry_out(Request::Describe(Box::new(info)), None).is_ok()
        };
        assert_eq!(["other", "t./../other", "t.3"].map(describe), [false, false, true]);
        assert_eq!(keeper.run().plan.parts()[0].spool, None);
    }
}
