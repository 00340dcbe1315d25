//! The instants that show a finished process's header in Perfetto, for people and for SQL.

use gputrace_core::{EndMarker, Ending, Process};

/// Their category. The importer skips them, and reads the header.
pub const META_CATEGORY: &str = "meta";

pub struct Fact<'a> {
    pub name: &'static str,
    pub texts: Vec<(&'static str, &'a str)>,
    pub numbers: Vec<(&'static str, u64)>,
}

pub fn facts<'a>(process: &'a Process, summary: &'a EndMarker, version: u32) -> Vec<Fact<'a>> {
    let mut facts = Vec::new();
    for device in &process.devices {
        facts.push(Fact {
            name: "device",
            texts: vec![("name", &device.name), ("uuid", &device.uuid), ("architecture", &device.architecture)],
            numbers: vec![("device", device.id.into()), ("memory_bytes", device.memory_bytes)],
        });
    }
    for library in &process.libraries {
        facts.push(Fact {
            name: "library",
            texts: vec![("name", &library.name), ("version", &library.version), ("path", &library.path)],
            numbers: Vec::new(),
        });
    }
    let ending = match &summary.ending {
        Ending::Exited => "exited",
        Ending::Stopped => "stopped",
        Ending::Died(cause) => cause,
    };
    facts.push(Fact {
        name: "end of trace",
        texts: vec![("ending", ending), ("host", &process.host)],
        numbers: vec![
            ("format_version", version.into()),
            ("gpu_ops", summary.totals.gpu_ops),
            ("lost", summary.totals.lost.total()),
            ("clock_shift_ns", summary.clock_shift_ns),
        ],
    });
    if let Some(one_in) = process.sampled_one_in {
        facts.push(Fact { name: "sampling", texts: Vec::new(), numbers: vec![("one_in", one_in.into())] });
    }
    facts
}
