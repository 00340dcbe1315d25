//! Writes a trace and its code objects as AMD's ROCprof Compute Viewer expects them, and says what is wrong with it.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use foldhash::HashSet;
use gputrace_core::{CorrelationId, Error, Notice, demangle};

use super::Capture;
use super::aqlprofile::Engines;
use super::waves::Waves;
use crate::att;
use crate::code::{CodeObject, Kernel};
use crate::gpus::Gpu;
use crate::pending::Time;

pub type Kernels = Vec<(Arc<Kernel>, CorrelationId, Arc<OnceLock<Time>>)>;

/// A trace that is off the GPU.
pub struct Copied {
    pub gpu: &'static Gpu,
    pub dispatch: u64,
    pub kernels: Kernels,
    pub objects: Vec<Arc<CodeObject>>,
    pub engines: Engines,
    pub problems: Vec<Error>,
}

impl Copied {
    pub fn bytes(&self) -> usize {
        self.engines.iter().map(|(_, tokens)| tokens.len()).sum()
    }
}

#[derive(Default)]
pub struct Folder {
    path: Option<PathBuf>,
    objects_written: HashSet<u64>,
}

impl Folder {
    pub fn file(&mut self, capture: &Capture, trace: Copied) -> Option<Waves> {
        let name = demangle(&trace.kernels.first()?.0.name);
        let dispatch = att::Dispatch {
            pid: std::process::id(),
            agent: trace.gpu.node.into(),
            id: trace.dispatch,
            engines: trace
                .engines
                .iter()
                .map(|(engine, tokens)| (*engine, PathBuf::new(), att::decode(tokens)))
                .collect(),
            kernel: Some(if trace.kernels.len() > 1 { format!("{name} and later kernels") } else { name.to_string() }),
            problems: trace.problems.iter().map(|error| error.problem.clone()).collect(),
        };
        let parent = Path::new(&capture.options.folder);
        if let Err(error) = self.write(parent, &dispatch, &trace) {
            capture.fail(format!("cannot write a thread trace in {}: {error}", parent.display()), "Check the disk.");
        }
        let undecoded =
            dispatch.engines.iter().find_map(|(.., engine)| engine.problem()).filter(|_| trace.problems.is_empty());
        for Error { problem, remedy, .. } in
            trace.problems.into_iter().chain(undecoded.map(|problem| Error::new(problem, "Record it again.")))
        {
            capture.fail(format!("the thread trace of dispatch {} is not whole: {problem}", trace.dispatch), &remedy);
        }
        let unit = capture.options.unit;
        if !dispatch.engines.iter().flat_map(|(.., engine)| &engine.waves).any(|wave| u32::from(wave.place.cu) == unit)
        {
            capture.runtime.sinks.notify(Notice::warning(Error::new(
                format!("no wave of {name} ran on unit {unit} of the traced engines, so the trace has no instructions"),
                "Trace a larger launch, more --att-engines or another --att-cu.",
            )));
        }
        Waves::new(&dispatch, trace.gpu, &trace.kernels)
    }

    fn write(&mut self, parent: &Path, dispatch: &att::Dispatch, trace: &Copied) -> io::Result<()> {
        let folder = match &self.path {
            Some(folder) => folder,
            None => self.path.insert(make_own_folder(parent, dispatch.pid)?),
        };
        for (engine, tokens) in &trace.engines {
            fs::write(folder.join(dispatch.file_of(*engine)), tokens)?;
        }
        dispatch.write_note(folder)?;
        for object in trace.objects.iter().filter(|object| self.objects_written.insert(object.id)) {
            let stem = folder.join(format!("{}_code_object_id_{}", trace.gpu.device.architecture, object.id));
            match &object.image {
                Some(image) => fs::write(stem.with_extension("out"), image)?,
                None => fs::write(stem.with_extension("symbols"), symbols(object))?,
            }
        }
        Ok(())
    }
}

/// Pids repeat, and an earlier run's files must neither be lost nor mixed in.
fn make_own_folder(parent: &Path, pid: u32) -> io::Result<PathBuf> {
    fs::create_dir_all(parent)?;
    let mut attempt = 0;
    loop {
        let folder = parent.join(if attempt == 0 { pid.to_string() } else { format!("{pid}-{attempt}") });
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            made => return made.map(|()| folder),
        }
    }
}

fn symbols(object: &CodeObject) -> String {
    let mut text = format!("loaded at {:#x}, {} bytes\n", object.base, object.size);
    for (descriptor, kernel) in &object.kernels {
        let _ = writeln!(text, "{descriptor:#x} {}", kernel.name.escape_ascii());
    }
    text
}
