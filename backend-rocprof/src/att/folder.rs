//! A folder of thread traces, named as rocprofv3 names them: `<pid>_<agent>_shader_engine_<engine>_<dispatch>.att`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Result};

use super::{EngineTrace, decode};

const MAX_FOLDER_DEPTH: usize = 3;

#[derive(Debug)]
pub struct Dispatch {
    pub pid: u32,
    pub agent: u64,
    pub id: u64,
    /// By number, each with its file.
    pub engines: Vec<(u32, PathBuf, EngineTrace)>,
    /// These two are known only for a trace that gputrace recorded.
    pub kernel: Option<String>,
    pub problems: Vec<String>,
}

impl Dispatch {
    pub(crate) fn file_of(&self, engine: u32) -> String {
        format!("{}_{}_shader_engine_{engine}_{}.att", self.pid, self.agent, self.id)
    }

    /// A file of our own beside the traces: a line for the kernel, and one for each problem.
    fn note_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}_{}_dispatch_{}.txt", self.pid, self.agent, self.id))
    }

    pub(crate) fn write_note(&self, folder: &Path) -> io::Result<()> {
        let lines = self.kernel.iter().chain(&self.problems).map(|line| line.replace(['\n', '\r'], " ") + "\n");
        std::fs::write(self.note_in(folder), lines.collect::<String>())
    }
}

/// Also takes a single file.
pub fn read_folder(folder: &Path) -> Result<Vec<Dispatch>> {
    let mut files = Vec::new();
    list(folder, 0, &mut files).map_err(|error| gputrace_core::unreadable(folder.display(), &error))?;
    files.sort();
    let mut dispatches = BTreeMap::<_, Vec<_>>::new();
    for (index, path) in (0..).zip(files) {
        // A file with another name stands alone.
        let (pid, agent, engine, id) = parse_name(&path).unwrap_or((0, 0, 0, index));
        let trace = decode(&std::fs::read(&path).map_err(|error| gputrace_core::unreadable(path.display(), &error))?);
        dispatches.entry((path.parent().map(Path::to_owned), pid, agent, id)).or_default().push((engine, path, trace));
    }
    if dispatches.is_empty() {
        let remedy = "Give the folder that `gputrace record --att` or `rocprofv3 --att` wrote.";
        return Err(Error::new(format!("{} holds no .att file", folder.display()), remedy));
    }
    let dispatch = |((folder, pid, agent, id), mut engines): ((Option<PathBuf>, _, _, _), Vec<(u32, _, _)>)| {
        engines.sort_by_key(|engine| engine.0);
        let dispatch = Dispatch { pid, agent, id, engines, kernel: None, problems: Vec::new() };
        let note = std::fs::read_to_string(dispatch.note_in(&folder.unwrap_or_default())).unwrap_or_default();
        let mut lines = note.lines().map(String::from);
        Dispatch { kernel: lines.next(), problems: lines.collect(), ..dispatch }
    };
    Ok(dispatches.into_iter().map(dispatch).collect())
}

fn list(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_file() {
        files.extend(path.extension().is_some_and(|ending| ending == "att").then(|| path.into()));
    } else if depth == 0 || path.is_dir() && depth <= MAX_FOLDER_DEPTH {
        path.read_dir()?.try_for_each(|entry| list(&entry?.path(), depth + 1, files))?;
    }
    Ok(())
}

/// The engine's number in a gfx9 header is not to be trusted, so it comes from here.
fn parse_name(path: &Path) -> Option<(u32, u64, u32, u64)> {
    let (owner, place) = path.file_stem()?.to_str()?.rsplit_once("_shader_engine_")?;
    let ((prefix, agent), (engine, dispatch)) = (owner.rsplit_once('_')?, place.split_once('_')?);
    Some((prefix.parse().unwrap_or(0), agent.parse().ok()?, engine.parse().ok()?, dispatch.parse().ok()?))
}
