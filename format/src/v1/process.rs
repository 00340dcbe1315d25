//! The process that a segment belongs to.

use gputrace_core::{self as model, ProcessKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::convert::{to_model, to_stored};

#[derive(Serialize, Deserialize)]
pub struct Process {
    key: u64,
    pid: u32,
    name: String,
    host: String,
    rank: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    world_size: Option<u32>,
    visible_devices: Option<String>,
    clock: Clock,
    devices: Vec<Device>,
    libraries: Vec<Library>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    imported_from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    copied_at: Option<u64>,
    /// Since version 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sampled_one_in: Option<u32>,
}

impl From<&model::Process> for Process {
    fn from(process: &model::Process) -> Self {
        Self {
            key: process.key.0,
            pid: process.pid,
            name: process.name.clone(),
            host: process.host.clone(),
            rank: process.rank,
            world_size: process.world_size,
            visible_devices: process.visible_devices.clone(),
            clock: process.clock.into(),
            devices: to_stored(&process.devices),
            libraries: to_stored(&process.libraries),
            imported_from: process.imported_from.clone(),
            copied_at: process.copied_at.map(|at| at.0),
            sampled_one_in: process.sampled_one_in,
        }
    }
}

impl From<Process> for model::Process {
    fn from(stored: Process) -> Self {
        Self {
            key: ProcessKey(stored.key),
            pid: stored.pid,
            name: stored.name,
            host: stored.host,
            rank: stored.rank,
            world_size: stored.world_size,
            visible_devices: stored.visible_devices,
            clock: stored.clock.into(),
            devices: to_model(stored.devices),
            libraries: to_model(stored.libraries),
            imported_from: stored.imported_from,
            copied_at: stored.copied_at.map(Timestamp),
            sampled_one_in: stored.sampled_one_in,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Clock {
    began: u64,
    monotonic_ns: u64,
    boot_ns: u64,
}

impl From<model::Clock> for Clock {
    fn from(clock: model::Clock) -> Self {
        Self { began: clock.began.0, monotonic_ns: clock.monotonic_ns, boot_ns: clock.boot_ns }
    }
}

impl From<Clock> for model::Clock {
    fn from(stored: Clock) -> Self {
        Self { began: Timestamp(stored.began), monotonic_ns: stored.monotonic_ns, boot_ns: stored.boot_ns }
    }
}

#[derive(Serialize, Deserialize)]
struct Device {
    id: u32,
    name: String,
    uuid: String,
    architecture: String,
    compute_units: u32,
    memory_bytes: u64,
}

impl From<&model::Device> for Device {
    fn from(device: &model::Device) -> Self {
        Self {
            id: device.id,
            name: device.name.clone(),
            uuid: device.uuid.clone(),
            architecture: device.architecture.clone(),
            compute_units: device.compute_units,
            memory_bytes: device.memory_bytes,
        }
    }
}

impl From<Device> for model::Device {
    fn from(stored: Device) -> Self {
        Self {
            id: stored.id,
            name: stored.name,
            uuid: stored.uuid,
            architecture: stored.architecture,
            compute_units: stored.compute_units,
            memory_bytes: stored.memory_bytes,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Library {
    name: String,
    version: String,
    path: String,
    reason: String,
}

impl From<&model::Library> for Library {
    fn from(library: &model::Library) -> Self {
        Self {
            name: library.name.clone(),
            version: library.version.clone(),
            path: library.path.clone(),
            reason: library.reason.clone(),
        }
    }
}

impl From<Library> for model::Library {
    fn from(stored: Library) -> Self {
        Self { name: stored.name, version: stored.version, path: stored.path, reason: stored.reason }
    }
}
