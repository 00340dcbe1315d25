//! Parquet tables. Every row has its process's key, which is unique across traces, so a fleet's can be queried as one.

mod collectives;
mod rows;
mod table;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use gputrace_core::{Batch, Collective, Detail, Device, Gauge, Instruction, Op, Process, ProcessKey, Sample};

use crate::export::Export;
use crate::missing::Missing;
pub use collectives::CollectiveRow;
use rows::{Rows, custom_args_json};
use table::{Row, Table};

pub struct ParquetExporter {
    gpu_ops: Table,
    counters: Table,
    stalls: Table,
    collectives: Table,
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
        let process = Process::default();
        let slice = rows::example();
        let rows = Rows::new(&process);
        Ok(Self {
            gpu_ops: table("gpu_ops", &rows.op(&slice, None))?,
            counters: table("counters", &rows.counter(&slice, 0, "", 0.0))?,
            stalls: table("stalls", &rows.stall(&slice, &Instruction::default(), "", 0))?,
            collectives: CollectiveRow::example(&process, &Collective::default())
                .with_cells(|row| table("collectives", row))?,
            calls: table("calls", &rows.call(&slice, None))?,
            ranges: table("ranges", &rows.range(&slice, None))?,
            events: table("events", &rows.event(&slice, None))?,
            memory: table("memory", &rows.memory(0, slice.start, 0))?,
            samples: table("samples", &rows.sample(0, "", slice.start, 0.0))?,
            devices: table("devices", &rows.device(&Device::default()))?,
            processes: table("processes", &rows.process(""))?,
            seen: BTreeMap::new(),
        })
    }

    pub fn add_collective(&mut self, row: &CollectiveRow<'_>) -> io::Result<()> {
        row.with_cells(|cells| self.collectives.add(cells))
    }
}

impl Export for ParquetExporter {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let (process, missing) = self.seen.entry(batch.process.key).or_default();
        process.clone_from(&batch.process);
        missing.note(batch);
        let rows = Rows::new(process);
        for slice in &batch.slices {
            let args = custom_args_json(slice);
            let args = args.as_deref();
            match slice.detail {
                Detail::Op(_) => self.gpu_ops.add(&rows.op(slice, args))?,
                Detail::Call(_) => self.calls.add(&rows.call(slice, args))?,
                Detail::Range(_) | Detail::GpuRange(_) | Detail::Mark(_) => {
                    self.ranges.add(&rows.range(slice, args))?
                }
                Detail::Host(_) | Detail::Lost { .. } | Detail::Other { .. } => {
                    self.events.add(&rows.event(slice, args))?
                }
            }
            if let Detail::Op(Op { counters: Some(counters), .. }) = &slice.detail {
                for (name, value) in &counters.values {
                    self.counters.add(&rows.counter(slice, counters.passes, name, *value))?;
                }
                for instruction in &counters.instructions {
                    for (reason, &samples) in &instruction.stalls {
                        self.stalls.add(&rows.stall(slice, instruction, reason, samples))?;
                    }
                }
            }
        }
        for &Sample { device, ref gauge, at, value } in &batch.samples {
            match gauge {
                Gauge::Memory => self.memory.add(&rows.memory(device, at, value as u64))?,
                Gauge::Named(name) => self.samples.add(&rows.sample(device, name, at, value))?,
            }
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        for (process, missing) in self.seen.values() {
            let rows = Rows::new(process);
            self.processes.add(&rows.process(&missing.list().join("; ")))?;
            for device in &process.devices {
                self.devices.add(&rows.device(device))?;
            }
        }
        let tables = [
            self.gpu_ops,
            self.counters,
            self.stalls,
            self.collectives,
            self.calls,
            self.ranges,
            self.events,
            self.memory,
            self.samples,
            self.devices,
            self.processes,
        ];
        for table in tables {
            table.finish()?;
        }
        Ok(())
    }
}
