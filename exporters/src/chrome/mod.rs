//! Chrome's JSON, spelt as torch.profiler spells it, so that HolisticTraceAnalysis and its like load it.

mod arguments;
mod events;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_core::{Batch, Detail, Owner, Process, ProcessKey, Text, Timestamp};
use serde_json::json;

use crate::Export;
use crate::exporter::Missing;
use events::Events;

/// In one file, the GPUs and the correlations of each further process are numbered on by this much.
const DEVICES_APART: u64 = 100;
const CORRELATIONS_APART: u64 = 1 << 40;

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
        let key = self.is_folder.then_some(batch.process.key);
        if !self.documents.contains_key(&key) {
            let name = format!("{:016x}", batch.process.key.0);
            let path = if self.is_folder { self.path.join(name) } else { self.path.clone() };
            self.documents.insert(key, Document::create(path, &batch.process)?);
        }
        self.documents.get_mut(&key).map_or(Ok(()), |document| document.write(batch))
    }

    fn finish(self) -> io::Result<()> {
        for document in self.documents.into_values() {
            let (draft, Member { process, has_gpu_work, .. }) = (document.path.clone(), &document.members[0]);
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
struct Member {
    process: Process,
    names: BTreeMap<Owner, Text>,
    missing: Missing,
    has_gpu_work: bool,
    latest: Timestamp,
}

enum Output {
    Plain(BufWriter<File>),
    Zipped(Box<GzEncoder<File>>),
}

struct Document {
    path: PathBuf,
    output: Output,
    text: Vec<u8>,
    /// Times count from here, because readers keep them in doubles.
    base: Timestamp,
    members: Vec<Member>,
}

impl Document {
    fn create(path: PathBuf, first: &Process) -> io::Result<Self> {
        let file = File::create(&path)?;
        let output = match path.extension() {
            Some(ending) if ending == "gz" => Output::Zipped(Box::new(GzEncoder::new(file, Compression::fast()))),
            _ => Output::Plain(BufWriter::new(file)),
        };
        // One base for all ranks' files, since HolisticTraceAnalysis ignores it. A double has nanoseconds for 52 days.
        const MONTH_NS: u64 = 30 * 86_400 * 1_000_000_000;
        let (base, mut text) = (Timestamp(first.clock.began.0 / MONTH_NS * MONTH_NS), Vec::new());
        // HolisticTraceAnalysis finds the rank only with the space after the colon.
        writeln!(text, r#"{{"schemaVersion": 1, "distributedInfo": {{"rank": {}}},"#, first.rank.unwrap_or(0))?;
        writeln!(text, r#""host_name": {}, "baseTimeNanoseconds": {}, "traceEvents": ["#, json!(first.host), base.0)?;
        Ok(Self { path, output, text, base, members: Vec::new() })
    }

    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let known = self.members.iter().position(|member| member.process.key == batch.process.key);
        let index = known.unwrap_or(self.members.len());
        self.members.resize_with(self.members.len().max(index + 1), Member::default);
        let member = &mut self.members[index];
        member.process.clone_from(&batch.process);
        member.names.extend(batch.names.iter().cloned());
        member.missing.note(batch);
        member.latest = member.latest.max(batch.latest());
        member.has_gpu_work |= batch.slices.iter().any(|slice| matches!(slice.detail, Detail::Op(_)));
        let mut events = Events { text: &mut self.text, base: self.base, pid: batch.process.pid, index: index as u64 };
        batch.slices.iter().try_for_each(|slice| events.slice(slice, member.latest))?;
        batch.samples.iter().try_for_each(|sample| events.sample(sample))?;
        self.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        let (mut names, mut devices) = (Vec::new(), Vec::new());
        for (index, Member { process, names: owners, .. }) in (0..).zip(&self.members) {
            let name = |kind, pid: u64, tid: u32, name: &str| {
                json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}).to_string()
            };
            names.push(name("process_name", process.pid.into(), 0, &process.name));
            names.extend(owners.iter().filter_map(|(owner, text)| match owner {
                Owner::Thread(thread) => Some(name("thread_name", process.pid.into(), thread.0, text)),
                Owner::Stream(_) => None,
            }));
            for device in &process.devices {
                let id = index * DEVICES_APART + u64::from(device.id);
                let label = format!("GPU {} of rank {}", device.id, process.rank.unwrap_or(0));
                names.extend((id != u64::from(process.pid)).then(|| name("process_name", id, 0, &label)));
                let (memory, units) = (device.memory_bytes, device.compute_units);
                devices.push(json!({"id": id, "name": device.name, "totalGlobalMem": memory, "numSms": units}));
            }
        }
        let missing: Vec<_> = self.members.iter().flat_map(|member| member.missing.list()).collect();
        let (names, devices, missing) = (names.join(",\n"), json!(devices), json!({"missing": missing}));
        writeln!(self.text, "{names}\n], \"deviceProperties\": {devices}, \"gputrace\": {missing}}}")?;
        self.flush()?;
        match self.output {
            Output::Plain(mut file) => file.flush(),
            Output::Zipped(file) => file.finish().map(drop),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let text = std::mem::take(&mut self.text);
        match &mut self.output {
            Output::Plain(file) => file.write_all(&text),
            Output::Zipped(file) => file.write_all(&text),
        }
    }
}
