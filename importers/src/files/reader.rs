//! Unpacks each file layer by layer, and gives what is inside to its importer.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use gputrace_core::{Batch, Error, Result};

use super::content::{Content, Fault, Faults, Member, Origin, Unpacked, VisitMember};
use super::copies::Copies;
use super::format::Format;
use super::limits::Limits;
use super::remarks::{Remarks, Tally};
use super::twins::{Saved, Twins};
use super::{names, tar, zip};
use crate::input::{Input, NOTHING_LEFT, Refusal, other_cores};
use crate::json::{self, Imported};
use crate::perfetto::PerfettoReader;
use crate::sqlite::Source;
use crate::staging::Staging;
use crate::xla::{Profile, xspace};
use crate::{databases, rocprof};

/// Why a file was not read to its end.
enum Stop {
    /// The other files can still be read.
    Refused(Refusal),
    /// It is the visitor's error, or came after the visitor had seen part of the file.
    Failed(Error),
    /// A helper has met a kind of file that is judged together with others. None of it has been visited.
    NeedsOthers,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Outcome = std::result::Result<(), Stop>;

fn unreadable(name: &str, error: &io::Error) -> Refusal {
    Refusal::Unusable(gputrace_core::unreadable(name, error))
}

fn add_to(tally: &mut Tally, name: &str, outcome: Outcome) -> Result<()> {
    match outcome {
        Ok(()) => tally.add(name, Ok(())),
        Err(Stop::Refused(refusal)) => tally.add(name, Err(refusal)),
        Err(Stop::Failed(error)) => return Err(error),
        Err(Stop::NeedsOthers) => {}
    }
    Ok(())
}

/// What a helper has made of one file.
pub struct Helped {
    outcome: Outcome,
    remarks: Remarks,
    copies: Copies,
    has_trace: bool,
}

pub struct Reader<'a> {
    progress: &'a dyn Fn(u64),
    visit: &'a mut dyn FnMut(Batch) -> Result<()>,
    remarks: Remarks,
    copies: Copies,
    twins: Twins,
    rocprof: rocprof::Runs,
    /// Other than CSV files, which are judged only once all have been seen.
    has_trace: bool,
    is_helper: bool,
    helped: HashMap<PathBuf, Helped>,
}

impl<'a> Reader<'a> {
    pub fn new(progress: &'a dyn Fn(u64), visit: &'a mut dyn FnMut(Batch) -> Result<()>) -> Self {
        Self {
            progress,
            visit,
            remarks: Remarks::default(),
            copies: Copies::default(),
            twins: Twins::default(),
            rocprof: rocprof::Runs::default(),
            has_trace: false,
            is_helper: false,
            helped: HashMap::default(),
        }
    }

    /// It will not read those files again.
    pub fn after(self, helped: HashMap<PathBuf, Helped>) -> Self {
        Self { helped, ..self }
    }

    /// `None` if the file is left to the reader.
    pub fn help_with(mut self, path: &Path) -> Option<Helped> {
        self.is_helper = true;
        match self.read_file(path) {
            Err(Stop::NeedsOthers) => None,
            outcome => Some(Helped { outcome, remarks: self.remarks, copies: self.copies, has_trace: self.has_trace }),
        }
    }

    /// A path from the command line, and its files.
    pub fn read_given(&mut self, given: &Path, files: &[PathBuf]) -> Result<()> {
        let outcome = if files == [given] { self.read_file(given) } else { self.read_folder(given, files) };
        match outcome {
            Ok(()) | Err(Stop::NeedsOthers) => Ok(()),
            Err(Stop::Failed(error) | Stop::Refused(Refusal::NotATrace(error) | Refusal::Unusable(error))) => {
                Err(error)
            }
        }
    }

    /// Reads what had to wait until all files had been seen.
    pub fn finish(mut self) -> Result<Remarks> {
        let (dumps, superseded) = std::mem::take(&mut self.copies).finish();
        for name in superseded {
            self.remarks.skipped.push(format!("{name} is an earlier copy of a recording that is also here"));
        }
        for dump in dumps {
            let file = dump.place.open().map_err(|error| gputrace_core::unreadable(&dump.name, &error))?;
            let damage = PerfettoReader::new(file, dump.name.clone()).for_each_batch(self.visit)?;
            if let Some(gap) = damage.map(|damage| damage.to_string()).or(dump.fault.map(Into::into)) {
                self.remarks.gaps.push(format!("{}: {gap}", dump.name));
            }
        }
        let (profiles, twins) = std::mem::take(&mut self.twins).finish();
        self.remarks.skipped.extend(twins);
        for profile in profiles {
            profile.for_each_batch(self.visit)?;
        }
        self.finish_csv_files()?;
        Ok(self.remarks)
    }

    fn finish_csv_files(&mut self) -> Result<()> {
        let mut left_out = Vec::new();
        for process in std::mem::take(&mut self.rocprof).finish() {
            match process {
                Ok(process) => {
                    self.has_trace = true;
                    self.remarks.converted = true;
                    self.visit_all_of(process)?;
                }
                Err(why) => left_out.push(why),
            }
        }
        match left_out.first() {
            Some(why) if !self.has_trace => return Err(why.clone()),
            _ => self.remarks.skipped.extend(left_out.into_iter().map(|why| why.problem)),
        }
        Ok(())
    }

    fn read_folder(&mut self, folder: &Path, files: &[PathBuf]) -> Outcome {
        let mut tally = Tally::default();
        for path in files {
            add_to(&mut tally, &path.to_string_lossy(), self.read_file(path))?;
        }
        Ok(tally.finish(&folder.to_string_lossy(), &mut self.remarks)?)
    }

    fn read_file(&mut self, path: &Path) -> Outcome {
        if let Some(Helped { outcome, remarks, copies, has_trace }) = self.helped.remove(path) {
            self.remarks.gaps.extend(remarks.gaps);
            self.remarks.skipped.extend(remarks.skipped);
            self.remarks.converted |= remarks.converted;
            self.copies.absorb(copies);
            self.has_trace |= has_trace;
            return outcome;
        }
        let name = &path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(name, &error))?;
        let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        let limits = &Limits::new(name, size, self.progress);
        let origin = Origin { name, path: size.and(Some(path)), layers: 0, limits, fault: &Fault::default() };
        let outcome = self.read_bytes(origin, &mut limits.stored(file));
        match (limits.failure().cloned(), outcome) {
            (None, outcome) => outcome,
            (Some(error), Err(Stop::Refused(_))) => Err(Refusal::Unusable(error).into()),
            (Some(error), _) => Err(Stop::Failed(error)),
        }
    }

    fn read_bytes(&mut self, origin: Origin<'_>, bytes: &mut dyn Read) -> Outcome {
        let failed = |error| unreadable(origin.name, &error);
        let mut content = Content::open(origin, bytes).map_err(failed)?;
        match Format::of(&content)? {
            Format::Compressed(compression) => {
                let decoder = compression.decoder(&mut content).map_err(failed)?;
                self.read_bytes(origin.unpacked(), &mut Unpacked::new(decoder, compression.faults(), origin))
            }
            format if self.is_helper && !matches!(format, Format::Perfetto | Format::Json) => Err(Stop::NeedsOthers),
            Format::Tar => {
                self.read_archive(origin, &mut |visit| tar::for_each_member(&mut content, origin.limits, visit))
            }
            Format::Zip => {
                let file = content.seekable().map_err(failed)?;
                self.read_archive(origin, &mut |visit| zip::for_each_member(&file, origin, visit))
            }
            Format::Perfetto => self.read_own(&mut content),
            Format::XSpace => self.give_once(origin.name, Saved::AsXSpace, xspace::read(&mut content, origin.name)?),
            Format::Json => match json::read(&mut content, origin.name, self.other_cores())? {
                Imported::Processes(processes) => self.give(processes, origin.name),
                Imported::Xla(profile) => self.give_once(origin.name, Saved::AsJson, *profile),
            },
            Format::Sqlite => {
                let source = origin.path.map_or(Source::Stream(&mut content), Source::File);
                self.give(databases::read(source, origin.name, self.progress)?, origin.name)
            }
            Format::RocprofCsv => Ok(self.rocprof.add_csv(&mut content, origin.name)?),
        }
    }

    fn read_archive(
        &mut self,
        archive: Origin<'_>,
        for_each_member: &mut dyn FnMut(&mut VisitMember<'_>) -> io::Result<()>,
    ) -> Outcome {
        let mut tally = Tally::default();
        let mut failure = None;
        let ending = for_each_member(&mut |path, member| {
            if let Some(name) = names::of_member(archive.name, path) {
                let outcome = self.read_member(Origin { name: &name, ..archive.unpacked() }, member);
                failure = add_to(&mut tally, &name, outcome).err();
            }
            if failure.is_some() || archive.limits.failure().is_some() {
                return Err(io::ErrorKind::Other.into());
            }
            Ok(())
        });
        if let Some(error) = failure {
            return Err(Stop::Failed(error));
        }
        if let Err(error) = ending {
            Faults::ARCHIVE.note(&error, archive.fault);
        }
        if let Some(fault) = archive.fault.get() {
            tally.add_gap(Error::new(format!("{}: {fault}", archive.name), NOTHING_LEFT));
        }
        Ok(tally.finish(archive.name, &mut self.remarks)?)
    }

    fn read_member(&mut self, origin: Origin<'_>, member: Member<'_>) -> Outcome {
        // Damage further on in the archive does not make this member incomplete.
        let origin = Origin { fault: &Fault::default(), ..origin };
        match member {
            Member::File(bytes) => self.read_bytes(origin, &mut Unpacked::new(bytes, Faults::ARCHIVE, origin)),
            Member::Unreadable(why) => {
                let remedy = "Unpack the archive, and give the folder.";
                Err(Refusal::Unusable(Error::new(format!("{} {why}", origin.name), remedy)).into())
            }
        }
    }

    fn read_own(&mut self, content: &mut Content<'_>) -> Outcome {
        let name = content.origin.name;
        self.has_trace = true;
        self.remarks.converted |= content.origin.layers > 0;
        if self.copies.take_if_dump(content).map_err(|error| unreadable(name, &error))? {
            return Ok(());
        }
        let mut any = false;
        let damage = PerfettoReader::new(&mut *content, name.into()).for_each_batch(&mut |batch| {
            any = true;
            (self.visit)(batch)
        })?;
        let gap = damage.map(|damage| damage.to_string()).or(content.fault().map(Into::into));
        match gap.map(|gap| format!("{name}: {gap}")) {
            Some(gap) if any => self.remarks.gaps.push(gap),
            Some(gap) => return Err(Refusal::Unusable(Error::new(gap, NOTHING_LEFT)).into()),
            None => {}
        }
        Ok(())
    }

    /// Helpers have one each.
    fn other_cores(&self) -> usize {
        if self.is_helper { 0 } else { other_cores() }
    }

    fn visit_all_of(&mut self, process: Staging) -> Result<()> {
        match self.other_cores() {
            0 => process.for_each_batch(self.visit),
            _ => process.for_each_batch_ahead(self.visit),
        }
    }

    fn give_once(&mut self, name: &str, saved: Saved, profile: Profile) -> Outcome {
        if self.is_helper {
            return Err(Stop::NeedsOthers);
        }
        let ready = self.twins.add(name, saved, profile);
        self.give(Vec::from_iter(ready), name)
    }

    fn give(&mut self, processes: Vec<Staging>, name: &str) -> Outcome {
        if self.is_helper && processes.iter().any(|one| one.process.imported_from.as_deref() != Some(json::PYTORCH)) {
            return Err(Stop::NeedsOthers);
        }
        self.has_trace = true;
        self.remarks.converted = true;
        for process in processes {
            if self.rocprof.is_repeat(&process) {
                self.remarks.skipped.push(rocprof::repeat(name).problem);
                continue;
            }
            self.visit_all_of(process)?;
        }
        Ok(())
    }
}
