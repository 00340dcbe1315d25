//! Parquet tables. Every row has its process's key, which is unique across traces, so a fleet's can be queried as one.

mod rows;
mod table;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use gputrace_core::{Batch, Detail, Device, Gauge, Instruction, Op, Process, ProcessKey, Sample};

use crate::Export;
use crate::exporter::Missing;
use rows::Source;
use table::{Row, Table};

pub struct ParquetExporter {
    gpu_ops: Table,
    counters: Table,
    stalls: Table,
    calls: Table,
    ranges: Table,
    events: Table,
    memory: Table,
    samples: Table,
    devices: Table,
    processes: Table,
    seen: BTreeMap<ProcessKey, (Process, Missing)>,
}

impl ParquetExporter {
    /// Every table is written, however empty, so that a query over many folders always finds it.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let table =
            |name: &str, example: &Row<'_>| Table::create(&folder.join(name).with_extension("parquet"), example);
        let (process, slice) = (Process::default(), rows::example());
        let source = Source::new(&process);
        Ok(Self {
            gpu_ops: table("gpu_ops", &source.op(&slice))?,
            counters: table("counters", &source.counter(&slice, 0, "", 0.0))?,
            stalls: table("stalls", &source.stall(&slice, &Instruction::default(), "", 0))?,
            calls: table("calls", &source.call(&slice))?,
            ranges: table("ranges", &source.range(&slice))?,
            events: table("events", &source.event(&slice))?,
            memory: table("memory", &source.memory(0, slice.start, 0))?,
            samples: table("samples", &source.sample(0, "", slice.start, 0.0))?,
            devices: table("devices", &source.device(&Device::default()))?,
            processes: table("processes", &source.process(""))?,
            seen: BTreeMap::new(),
        })
    }
}

impl Export for ParquetExporter {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let (process, missing) = self.seen.entry(batch.process.key).or_default();
        process.clone_from(&batch.process);
        missing.note(batch);
        let source = Source::new(process);
        for slice in &batch.slices {
            match slice.detail {
                Detail::Op(_) => self.gpu_ops.add(&source.op(slice)),
                Detail::Call(_) => self.calls.add(&source.call(slice)),
                Detail::Range(_) | Detail::GpuRange(_) | Detail::Mark(_) => self.ranges.add(&source.range(slice)),
                Detail::Lost { .. } | Detail::Other { .. } => self.events.add(&source.event(slice)),
            }?;
            if let Detail::Op(Op { counters: Some(counters), .. }) = &slice.detail {
                for (name, value) in &counters.values {
                    self.counters.add(&source.counter(slice, counters.passes, name, *value))?;
                }
                for instruction in &counters.instructions {
                    for (reason, &samples) in &instruction.stalls {
                        self.stalls.add(&source.stall(slice, instruction, reason, samples))?;
                    }
                }
            }
        }
        batch.samples.iter().try_for_each(|&Sample { device, ref gauge, at, value }| match gauge {
            Gauge::Memory => self.memory.add(&source.memory(device, at, value as u64)),
            Gauge::Named(name) => self.samples.add(&source.sample(device, name, at, value)),
        })
    }

    fn finish(mut self) -> io::Result<()> {
        for (process, missing) in self.seen.values() {
            let source = Source::new(process);
            self.processes.add(&source.process(&missing.list().join("; ")))?;
            process.devices.iter().try_for_each(|device| self.devices.add(&source.device(device)))?;
        }
        let tables = [
            self.gpu_ops,
            self.counters,
            self.stalls,
            self.calls,
            self.ranges,
            self.events,
            self.memory,
            self.samples,
            self.devices,
            self.processes,
        ];
        tables.into_iter().try_for_each(Table::finish)
    }
}
