//! Finds the code at a wave's addresses: by the trace's markers, or with none, by which function of its folder fits.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use gputrace_backend_rocprof::thread_trace::{CodeLoad, Generation, Header};

use crate::code::object_file::CodeObject;
use crate::code::program::{ObjectId, Position, Program};
use crate::follow::{Executed, Followed, Landmark, Misfit, follow};
use crate::timing::log::WaveLog;

const ENDINGS: [&str; 4] = ["out", "co", "hsaco", "elf"];
const ID_INFIX: &str = "code_object_id_";
/// A code object is loaded at the start of a page.
const PAGE_BYTES: u64 = 4096;
/// On gfx9, a kernel whose arguments are preloaded is entered this far in.
const PRELOAD_BYTES: u64 = 256;

/// Why a wave has no instructions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// The code and the log part at that address.
    Misfit { object: ObjectId, address: u64 },
    /// A clause for the user.
    Other(String),
}

impl From<String> for Miss {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

/// The code objects of every folder so far, each read when a wave first needs it.
#[derive(Default)]
pub struct CodeFiles {
    pub program: Program,
    listings: HashMap<PathBuf, Vec<PathBuf>>,
    read: HashMap<PathBuf, Result<ObjectId, String>>,
}

impl CodeFiles {
    /// rocprofv3 begins both kinds of file with the pid or the name that it was given, and can share a folder among
    /// processes.
    fn beside(&mut self, trace: &Path) -> Vec<PathBuf> {
        let folder = trace.parent().unwrap_or(trace);
        let all = self.listings.entry(folder.into()).or_insert_with(|| list_objects(folder));
        let trace_name = file_name(trace);
        let owner = trace_name.split_once("_shader_engine_").and_then(|(start, _)| start.rsplit_once('_'));
        let prefix = format!("{}_gfx", owner.map_or("", |(owner, _agent)| owner));
        let own = Vec::from_iter(all.iter().filter(|path| file_name(path).starts_with(&prefix)).cloned());
        if own.is_empty() { all.clone() } else { own }
    }

    fn object(&mut self, path: &Path, generation: Generation) -> Result<ObjectId, String> {
        let objects = &mut self.program.objects;
        let read = self.read.entry(path.into()).or_insert_with(|| {
            objects.push(CodeObject::read(path).map_err(|why| format!("{} {why}", path.display()))?);
            Ok(objects.len() - 1)
        });
        let id = read.clone()?;
        match &objects[id] {
            object if object.is_for(generation) => Ok(id),
            CodeObject { chip, .. } => Err(format!(
                "{} is for {}, and the trace is from {}",
                path.display(),
                chip.as_deref().unwrap_or_default(),
                generation.name()
            )),
        }
    }
}

/// A code object, and the address in memory of its file's address 0.
#[derive(Clone, Copy, PartialEq)]
struct Placement {
    object: ObjectId,
    base: u64,
}

/// Serves one engine's trace.
pub struct Locator<'a> {
    files: &'a mut CodeFiles,
    header: Header,
    trace: &'a Path,
    paths: Vec<PathBuf>,
    loads: &'a [CodeLoad],
    by_marker: HashMap<u64, Result<ObjectId, String>>,
    /// With no markers: for each entry point, the placements that every wave so far has fitted.
    by_entry: HashMap<u64, Vec<Placement>>,
    /// The last that a wave fitted, for those that begin by returning from a trap.
    settled: Option<Placement>,
    landmarks: Vec<Landmark>,
}

impl<'a> Locator<'a> {
    pub fn new(files: &'a mut CodeFiles, header: Header, trace: &'a Path, loads: &'a [CodeLoad]) -> Self {
        let paths = files.beside(trace);
        let (by_marker, by_entry) = Default::default();
        Self { files, header, trace, paths, loads, by_marker, by_entry, settled: None, landmarks: Vec::new() }
    }

    pub fn program(&self) -> &Program {
        &self.files.program
    }

    pub fn follow(&mut self, log: &WaveLog, executed: &mut Vec<Executed>) -> Result<Followed, Miss> {
        let Some(first_address) = log.jumps.iter().find_map(|jump| jump.address) else {
            return Err(String::from("the trace lacks their start").into());
        };
        if !self.loads.is_empty() {
            return self.follow_at(None, log, executed);
        }
        if log.begin.is_none() && self.settled.is_some() {
            return self.follow_at(self.settled, log, executed);
        }
        let candidates = match self.by_entry.get(&first_address) {
            Some(known) => known.clone(),
            None => self.placements_for(first_address)?,
        };
        if let [only] = candidates[..] {
            self.by_entry.insert(first_address, candidates);
            self.settled = Some(only);
            return self.follow_at(Some(only), log, executed);
        }
        let mut fitting = Vec::new();
        for &candidate in &candidates {
            if self.follow_at(Some(candidate), log, executed).is_ok() {
                fitting.push(candidate);
            }
        }
        let fits = fitting.len();
        self.by_entry.insert(first_address, if fits == 0 { candidates } else { fitting });
        let how_many = match fits {
            1 => return self.follow(log, executed),
            0 => "no",
            _ => "more than one",
        };
        Err(format!("the trace has no code-object markers, and {how_many} kernel in {} fits it", self.folder()).into())
    }

    /// With no placement, the markers say where the code lies.
    fn follow_at(
        &mut self,
        placement: Option<Placement>,
        log: &WaveLog,
        out: &mut Vec<Executed>,
    ) -> Result<Followed, Miss> {
        self.landmarks.clear();
        for jump in &log.jumps {
            let (Some(address), Some(record)) = (jump.address, log.records.get(jump.record)) else { continue };
            let Placement { object, base } = match placement {
                Some(placement) => placement,
                None => self.marked_placement(address, record.begin)?,
            };
            let position = Position { object, address: address.wrapping_sub(base), generation: self.header.generation };
            self.landmarks.push((jump.record, self.files.program.at(position)));
        }
        follow(self.header, &mut self.files.program, log, &self.landmarks, out).map_err(|Misfit(id)| {
            let Position { object, address, .. } = self.files.program.instructions[id].position;
            Miss::Misfit { object, address }
        })
    }

    fn marked_placement(&mut self, address: u64, cycle: u64) -> Result<Placement, String> {
        let holding =
            self.loads.iter().filter(|load| load.since <= cycle && address.wrapping_sub(load.base) < load.size);
        let load = *holding.max_by_key(|load| load.since).ok_or("they ran in code that no marker names")?;
        if !self.by_marker.contains_key(&load.id) {
            let object = self.object_with_id(load.id);
            self.by_marker.insert(load.id, object);
        }
        Ok(Placement { object: self.by_marker[&load.id].clone()?, base: load.base })
    }

    fn object_with_id(&mut self, id: u64) -> Result<ObjectId, String> {
        let ending = format!("{ID_INFIX}{id}.out");
        match Vec::from_iter(self.paths.iter().filter(|path| file_name(path).ends_with(&ending)))[..] {
            [path] => self.files.object(path, self.header.generation),
            [] => Err(format!("their code object, *_{ending}, is not in {}", self.folder())),
            _ => Err(format!("{} has several files *_{ending}", self.folder())),
        }
    }

    /// Each way to load one of the folder's objects so that a function begins at `entry`.
    fn placements_for(&mut self, entry: u64) -> Result<Vec<Placement>, String> {
        let generation = self.header.generation;
        let offsets = if generation == Generation::Gfx9 { &[0, PRELOAD_BYTES][..] } else { &[0] };
        let mut placements = Vec::new();
        let mut problem = Some(format!("{} has no code object (*.{})", self.folder(), ENDINGS.join(", *.")));
        for path in &self.paths {
            let object = match self.files.object(path, generation) {
                Ok(object) => object,
                Err(why) => {
                    problem = problem.and(Some(why));
                    continue;
                }
            };
            problem = None;
            let objects = &self.files.program.objects;
            if placements.iter().any(|earlier: &Placement| objects[earlier.object].is_copy_of(&objects[object])) {
                continue;
            }
            let starts = objects[object].entry_points();
            for start in &starts {
                for &offset in offsets {
                    let base = entry.wrapping_sub(*start).wrapping_sub(offset);
                    // Other loaders than ROCm's put a lone kernel anywhere.
                    if base.is_multiple_of(PAGE_BYTES) || starts.len() == 1 && offset == 0 {
                        placements.push(Placement { object, base });
                    }
                }
            }
        }
        // A preloaded entry can be the next function's plain one.
        placements.dedup();
        problem.map_or(Ok(placements), Err)
    }

    fn folder(&self) -> String {
        or_current(self.trace.parent().unwrap_or(self.trace)).display().to_string()
    }
}

fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

/// Hidden files are what an editor or macOS leaves.
fn list_objects(folder: &Path) -> Vec<PathBuf> {
    let entries = or_current(folder).read_dir().into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| folder.join(entry.file_name())));
    paths.retain(|path| {
        let has_ending = path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known));
        has_ending && !file_name(path).starts_with('.') && path.is_file()
    });
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
