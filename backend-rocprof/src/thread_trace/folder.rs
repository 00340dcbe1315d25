//! A folder of thread traces, named as rocprofv3 names them: `<pid>_<agent>_shader_engine_<engine>_<dispatch>.att`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Result, unreadable};

use super::decode::decode;
use super::decode::engine::EngineTrace;

const MAX_FOLDER_DEPTH: usize = 3;

/// The traces that the engines wrote of one dispatch.
#[derive(Debug)]
pub struct DispatchTrace {
    pub pid: u32,
    pub agent: u64,
    pub id: u64,
    /// By number, each with its file.
    pub engines: Vec<(u32, PathBuf, EngineTrace)>,
    /// These two are known only for a trace that gputrace recorded.
    pub kernel: Option<String>,
    pub problems: Vec<String>,
}

impl DispatchTrace {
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

    fn read_note(&mut self, folder: &Path) {
        let note = std::fs::read_to_string(self.note_in(folder)).unwrap_or_default();
        let mut lines = note.lines().map(String::from);
        self.kernel = lines.next();
        self.problems = lines.collect();
    }
}

/// A recorded process's own folder. Pids repeat, so it takes the first `attempt` whose folder does not exist.
pub(crate) fn process_folder(parent: &Path, pid: u32, attempt: u32) -> PathBuf {
    parent.join(if attempt == 0 { pid.to_string() } else { format!("{pid}-{attempt}") })
}

/// Those of every process that had this pid, oldest first.
pub fn process_folders(parent: &Path, pid: u32) -> Vec<PathBuf> {
    let mut attempts = Vec::new();
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let attempt = name.to_str().and_then(|name| name.split_once('-')?.1.parse().ok()).unwrap_or(0);
        if entry.path() == process_folder(parent, pid, attempt) {
            attempts.push(attempt);
        }
    }
    attempts.sort_unstable();
    attempts.into_iter().map(|attempt| process_folder(parent, pid, attempt)).collect()
}

/// Also takes a single file.
pub fn read_folder(folder: &Path) -> Result<Vec<DispatchTrace>> {
    let mut files = Vec::new();
    find_traces(folder, 0, &mut files).map_err(|error| unreadable(folder.display(), &error))?;
    files.sort();
    // A link such as `latest` must not make a trace count twice.
    let mut seen = BTreeSet::new();
    files.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    let mut by_dispatch = BTreeMap::<_, Vec<_>>::new();
    for (index, path) in (0..).zip(files) {
        // A file with another name stands alone.
        let (pid, agent, engine, id) = parse_name(&path).unwrap_or((0, 0, 0, index));
        let bytes = std::fs::read(&path).map_err(|error| unreadable(path.display(), &error))?;
        let parent = path.parent().map(Path::to_owned).unwrap_or_default();
        by_dispatch.entry((parent, pid, agent, id)).or_default().push((engine, path, decode(&bytes)));
    }
    if by_dispatch.is_empty() {
        let remedy = "Give the folder that `gputrace record --att` or `rocprofv3 --att` wrote.";
        return Err(Error::new(format!("{} holds no .att file", folder.display()), remedy));
    }
    let mut dispatches = Vec::new();
    for ((parent, pid, agent, id), mut engines) in by_dispatch {
        engines.sort_by_key(|&(engine, _, _)| engine);
        let mut dispatch = DispatchTrace { pid, agent, id, engines, kernel: None, problems: Vec::new() };
        dispatch.read_note(&parent);
        dispatches.push(dispatch);
    }
    Ok(dispatches)
}

fn find_traces(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_file() {
        if path.extension().is_some_and(|ending| ending == "att") {
            files.push(path.into());
        }
    } else if depth == 0 || (path.is_dir() && depth <= MAX_FOLDER_DEPTH) {
        for entry in path.read_dir()? {
            let entry = entry?;
            // macOS puts such a file beside each one that it copies or archives.
            if !entry.file_name().as_encoded_bytes().starts_with(b"._") {
                find_traces(&entry.path(), depth + 1, files)?;
            }
        }
    }
    Ok(())
}

/// The engine's number in a gfx9 header is not to be trusted, so it comes from here.
fn parse_name(path: &Path) -> Option<(u32, u64, u32, u64)> {
    let (before, after) = path.file_stem()?.to_str()?.rsplit_once("_shader_engine_")?;
    let (prefix, agent) = before.rsplit_once('_')?;
    let (engine, dispatch) = after.split_once('_')?;
    Some((prefix.parse().unwrap_or(0), agent.parse().ok()?, engine.parse().ok()?, dispatch.parse().ok()?))
}
