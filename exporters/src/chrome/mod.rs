//! Chrome's JSON, spelt as torch.profiler spells it, so that HolisticTraceAnalysis and its like load it.

mod events;
mod launch_names;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_core::{Batch, Detail, Owner, Process, ProcessKey, Text, Timestamp};
use serde_json::json;

use crate::export::Export;
use crate::missing::Missing;
use events::{DEVICES_APART, Events};
use launch_names::LaunchNames;

pub struct ChromeExporter {
    path: PathBuf,
    /// By process, or under `None` if all share one.
    documents: BTreeMap<Option<ProcessKey>, Document>,
    is_folder: bool,
}

impl ChromeExporter {
    /// One file, gzipped if its name ends in `.gz`.
    pub fn file(path: &Path) -> Self {
        Self { path: path.into(), documents: BTreeMap::new(), is_folder: false }
    }

    /// A file for each process, which is how tools that compare ranks want them.
    pub fn folder(path: &Path) -> Self {
        Self { is_folder: true, ..Self::file(path) }
    }
}

impl Export for ChromeExporter {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let key = if self.is_folder { Some(batch.process.key) } else { None };
        let document = match self.documents.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let path = match key {
                    Some(key) => self.path.join(format!("{:016x}", key.0)),
                    None => self.path.clone(),
                };
                place.insert(Document::create(path, &batch.process, self.is_folder)?)
            }
        };
        document.write(batch)
    }

    fn finish(self) -> io::Result<()> {
        for document in self.documents.into_values() {
            let draft = document.path.clone();
            let ProcessState { process, has_gpu_work, .. } = &document.processes[0];
            // A loader's workers have their parent's rank, and would be taken for it.
            let folder = if *has_gpu_work { self.path.clone() } else { self.path.join("no-gpu-work") };
            let name = format!("rank-{}.{}.{:04x}.json", process.rank.unwrap_or(0), process.pid, process.key.0 >> 48);
            document.finish()?;
            if self.is_folder {
                std::fs::create_dir_all(&folder)?;
                std::fs::rename(draft, folder.join(name))?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct ProcessState {
    process: Process,
    names: BTreeMap<Owner, Text>,
    missing: Missing,
    has_gpu_work: bool,
    latest: Timestamp,
}

enum Output {
    Plain(BufWriter<File>),
    /// One of a folder's. A job has more ranks than a process may have open files, so it is opened for each write.
    Closed,
    Zipped(Box<GzEncoder<File>>),
}

struct Document {
    path: PathBuf,
    output: Output,
    text: Vec<u8>,
    /// Times count from here, because readers keep them in doubles.
    base: Timestamp,
    processes: Vec<ProcessState>,
}

impl Document {
    fn create(path: PathBuf, first: &Process, is_one_of_many: bool) -> io::Result<Self> {
        let file = File::create(&path)?;
        let output = match path.extension() {
            _ if is_one_of_many => Output::Closed,
            Some(ending) if ending.eq_ignore_ascii_case("gz") => {
                Output::Zipped(Box::new(GzEncoder::new(file, Compression::fast())))
            }
            _ => Output::Plain(BufWriter::new(file)),
        };
        // One base for all ranks' files, since HolisticTraceAnalysis ignores it. A double has nanoseconds for 52 days.
        const MONTH_NS: u64 = 30 * 86_400 * 1_000_000_000;
        let base = Timestamp(first.clock.began.0 / MONTH_NS * MONTH_NS);
        let mut text = Vec::new();
        let rank = first.rank.unwrap_or(0);
        let size = first.world_size.map(|size| format!(r#", "world_size": {size}"#)).unwrap_or_default();
        // HolisticTraceAnalysis finds the rank only with the space after the colon.
        writeln!(text, r#"{{"schemaVersion": 1, "distributedInfo": {{"rank": {rank}{size}}},"#)?;
        writeln!(text, r#""host_name": {}, "baseTimeNanoseconds": {}, "traceEvents": ["#, json!(first.host), base.0)?;
        Ok(Self { path, output, text, base, processes: Vec::new() })
    }

    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let known = self.processes.iter().position(|state| state.process.key == batch.process.key);
        let index = known.unwrap_or(self.processes.len());
        if known.is_none() {
            self.processes.push(ProcessState::default());
        }
        let state = &mut self.processes[index];
        state.process.clone_from(&batch.process);
        state.names.extend(batch.names.iter().cloned());
        state.missing.note(batch);
        state.latest = state.latest.max(batch.latest());
        state.has_gpu_work |= batch.slices.iter().any(|slice| matches!(slice.detail, Detail::Op(_)));
        let mut events = Events::new(&mut self.text, self.base, batch.process.pid, index as u64);
        let launch_names = LaunchNames::of(batch);
        for slice in &batch.slices {
            events.slice(slice, launch_names.shown(slice), state.latest)?;
        }
        for sample in &batch.samples {
            events.sample(sample)?;
        }
        self.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        let mut names = Vec::new();
        let mut devices = Vec::new();
        for (index, ProcessState { process, names: owners, .. }) in (0..).zip(&self.processes) {
            let name = |kind, pid: u64, tid: u32, name: &str| {
                json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}).to_string()
            };
            names.push(name("process_name", process.pid.into(), 0, &process.name));
            for (owner, text) in owners {
                if let Owner::Thread(thread) = owner {
                    names.push(name("thread_name", process.pid.into(), thread.0, text));
                }
            }
            for device in &process.devices {
                let id = index * DEVICES_APART + u64::from(device.id);
                if id != u64::from(process.pid) {
                    let label = format!("GPU {} of rank {}", device.id, process.rank.unwrap_or(0));
                    names.push(name("process_name", id, 0, &label));
                }
                devices.push(json!({
                    "id": id,
                    "name": device.name,
                    "totalGlobalMem": device.memory_bytes,
                    "numSms": device.compute_units,
                }));
            }
        }
        let missing: Vec<_> = self.processes.iter().flat_map(|state| state.missing.list()).collect();
        writeln!(self.text, "{}", names.join(",\n"))?;
        let mut ours = json!({"missing": missing});
        if let Some(one_in) = self.processes.iter().find_map(|state| state.process.sampled_one_in) {
            ours["sampled_one_in"] = one_in.into();
        }
        writeln!(self.text, r#"], "deviceProperties": {}, "gputrace": {ours}}}"#, json!(devices))?;
        self.flush()?;
        match self.output {
            Output::Plain(mut file) => file.flush(),
            Output::Closed => Ok(()),
            Output::Zipped(file) => file.finish().map(drop),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let text = std::mem::take(&mut self.text);
        match &mut self.output {
            Output::Plain(file) => file.write_all(&text),
            Output::Closed => File::options().append(true).open(&self.path)?.write_all(&text),
            Output::Zipped(file) => file.write_all(&text),
        }
    }
}
