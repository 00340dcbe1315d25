//! What `nsys export --type sqlite` writes. Any table, and any column but an event's times, may be missing.

mod activities;
mod calls;
mod machine;
mod nccl;
mod nvtx;
mod payloads;
mod processes;
mod work;

use gputrace_core::Error;

use crate::sqlite::{Database, Lookup};
use crate::staging::Staging;
use processes::Processes;

/// How a `.nsys-rep` and a `.qdrep` begin.
pub const REPORT_MAGIC: &[u8] = b"NVIDIA Tegra Profiler Report";
pub const TRACE_CUDA: &str = "Check that the program used a GPU while `nsys profile --trace cuda,nvtx` was collecting.";

pub fn is_in(database: &Database<'_>) -> bool {
    // nvprof has tables of CUPTI's too.
    let is_ours = |table: &str| table == "StringIds" || table.starts_with("TARGET_INFO_") || table == work::KERNELS;
    database.tables().any(is_ours) && !database.has("StringTable")
}

pub fn read(database: &Database<'_>) -> Vec<Staging> {
    let mut strings = Lookup::new(database, "StringIds", "value");
    let mut processes = Processes::new(!database.has(work::KERNELS) || database.has_column(work::KERNELS, "globalPid"));
    // A collective's kernel is found through its launch, and that through NCCL's range.
    nvtx::read(database, &mut strings, &mut processes);
    calls::read(database, &mut strings, &mut processes);
    work::read(database, &mut strings, &mut processes);
    activities::read(database, &mut strings, &mut processes);
    machine::read(database, &mut strings, &mut processes);
    processes.finish()
}

/// Only Nsight Systems can read its own reports.
pub fn refuse_report(name: &str, is_on_disk: bool) -> Error {
    let (first, path) =
        if is_on_disk { ("Export", name) } else { ("Unpack it, export", name.rsplit('/').next().unwrap_or(name)) };
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) && !path.starts_with('-');
    let argument = if is_plain { path.into() } else { format!("'{}'", path.replace('\'', r"'\''")) };
    Error::new(
        format!("{name} is a report of Nsight Systems, in a format that only it can read"),
        format!("{first} it with `nsys export --type sqlite {argument}`, and give the .sqlite file."),
    )
}
