//! A traced process's way into the run's folder. What it cannot do there itself, it asks of the recorder.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use gputrace_core::{Notice, Process, ProcessKey};
use gputrace_writer::{Alarm, OwnFolder, PartFile, PartFolder, Pin, ProcessMetrics};

use crate::keeper::Keeper;
use crate::messages::{self, LONG_WAIT, Request, SHORT_WAIT};
use crate::plan::{PartInfo, Plan};
use crate::spools::OwnSpool;

pub struct Client {
    pub plan: Plan,
    /// For a program that records itself.
    keeper: Option<Arc<Keeper>>,
}

impl Client {
    /// For a process under `gputrace record`.
    pub fn new(plan: Plan) -> Self {
        Self { plan, keeper: None }
    }

    /// For a program that is its own recorder.
    pub fn of(keeper: Arc<Keeper>) -> Self {
        Self { plan: keeper.run().plan, keeper: Some(keeper) }
    }

    /// Makes the calling process one of the run's, and returns its file.
    pub fn add_process(self: &Arc<Self>, process: &Process, own: &OwnSpool) -> io::Result<PartFile> {
        let path = self.plan.part_path(process.key);
        let file = PartFile::create_in(self.clone(), &path)?;
        own.spool.control_block().set_folder(self.plan.folder());
        let output = self.plan.output.expand(process.pid, &process.host).into();
        let info = PartInfo { process: process.clone(), spool: own.path.clone().map(Into::into), output };
        let written = self.plan.add_part(&info);
        let request = Request::Describe(Box::new(info));
        match written {
            Ok(()) => self.tell(request, None),
            Err(error) => {
                if self.ask(request).is_err() {
                    self.remove(&path);
                    return Err(error);
                }
            }
        }
        Ok(file)
    }

    /// Has the recorder show it at once.
    pub fn post(&self, notice: &Notice) -> io::Result<()> {
        self.plan.post(notice).or_else(|_| self.ask(Request::Post(notice.clone())).map(drop))
    }

    /// Asks the recorder for a dump.
    pub fn raise(&self, alarm: &Alarm) -> io::Result<()> {
        self.plan.raise(alarm).or_else(|_| self.ask(Request::Raise(alarm.clone())).map(drop))
    }

    pub fn set_metrics(&self, key: ProcessKey, metrics: ProcessMetrics) {
        if self.plan.set_metrics(key, &metrics).is_err() {
            self.tell(Request::Metrics(key, Box::new(metrics)), None);
        }
    }

    /// Says that the calling process will be missing from the trace.
    pub fn give_up(&self, gap: &Notice) -> io::Result<()> {
        let told = match &self.plan.recorder {
            Some(recorder) => messages::tell(recorder, Request::NotTraced(gap.clone()), None, LONG_WAIT),
            None => Err(io::ErrorKind::NotConnected.into()),
        };
        // On another host, only the folder leads to the recorder.
        told.or_else(|_| self.plan.add_gap(gap))
    }

    fn tell(&self, request: Request, file: Option<&File>) {
        if let Some(keeper) = &self.keeper {
            let _ = keeper.carry_out(request, file.and_then(|file| file.try_clone().ok()));
        } else if let Some(recorder) = &self.plan.recorder {
            let _ = messages::tell(recorder, request, file, SHORT_WAIT);
        }
    }

    fn ask(&self, request: Request) -> io::Result<Option<File>> {
        match (&self.keeper, &self.plan.recorder) {
            (Some(keeper), _) => keeper.carry_out(request, None),
            (None, Some(recorder)) => messages::ask(recorder, request),
            (None, None) => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// `error` is what the process met itself, which says more than the recorder's silence.
    fn open_through_recorder(&self, path: &Path, error: io::Error) -> io::Result<File> {
        self.ask(Request::Open(name_of(path))).ok().flatten().ok_or(error)
    }
}

impl PartFolder for Client {
    fn create(&self, path: &Path) -> io::Result<File> {
        match OwnFolder.create(path) {
            Ok(file) => {
                self.tell(Request::Hold(name_of(path)), Some(&file));
                Ok(file)
            }
            Err(error) => self.open_through_recorder(path, error),
        }
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        OwnFolder.open(path).or_else(|error| self.open_through_recorder(path, error))
    }

    fn remove(&self, path: &Path) {
        OwnFolder.remove(path);
        self.tell(Request::Remove(name_of(path)), None);
    }

    fn pins(&self) -> Vec<Pin> {
        self.plan.pins()
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
