//! Describes the driver and its GPUs.

use gputrace_core::{Device, Library};
use gputrace_cuda_driver::driver::{Driver, SONAME, format_uuid};
use gputrace_cuda_driver::occupancy::Limits;
use gputrace_cuda_driver::sys::query;
use gputrace_process::guest::c_bytes;

use crate::api::Api;

const WARP_THREADS: u32 = 32;
const MULTIPROCESSORS: u32 = 16;
const MAX_THREADS: u32 = 39;
const MAJOR: u32 = 75;
const MINOR: u32 = 76;
const MAX_SHARED_BYTES: u32 = 81;
const MAX_REGISTERS: u32 = 82;
const MAX_BLOCKS: u32 = 106;

pub fn describe_driver(driver: &Driver) -> Library {
    // SAFETY: the pointer is writable.
    let version = query(|version| unsafe { (driver.version)(version) }).unwrap_or(0);
    Library {
        name: "CUDA driver".into(),
        version: format!("{}.{}", version / 1000, version / 10 % 100),
        path: SONAME.into(),
        reason: "the program had loaded it".into(),
    }
}

pub fn describe(api: &Api, driver: &Driver, id: u32) -> (Device, Limits) {
    // SAFETY: the pointer is writable.
    let attribute = |which| query(|value| unsafe { (api.device_attribute)(value, which, id) }).unwrap_or(0);
    let limits = Limits {
        capability: (attribute(MAJOR), attribute(MINOR)),
        warps: attribute(MAX_THREADS) / WARP_THREADS,
        blocks: attribute(MAX_BLOCKS),
        registers: attribute(MAX_REGISTERS),
        shared_bytes: attribute(MAX_SHARED_BYTES),
    };
    let mut name = [0; 257];
    // SAFETY: the pointers are writable, and the name's buffer is one byte longer than the driver is told.
    let device = unsafe {
        (driver.device_name)(name.as_mut_ptr(), 256, id as i32);
        let [whole, own] = [api.device_uuid, api.instance_uuid].map(|get| query(|uuid| get(uuid, id)));
        Device {
            id,
            name: String::from_utf8_lossy(c_bytes(name.as_ptr())).into(),
            uuid: own.map(|uuid| format_uuid(u128::from_be_bytes(uuid), own != whole)).unwrap_or_default(),
            architecture: format!("sm_{}{}", limits.capability.0, limits.capability.1),
            compute_units: attribute(MULTIPROCESSORS),
            memory_bytes: query(|bytes| (api.device_memory)(bytes, id)).unwrap_or(0),
        }
    };
    (device, limits)
}
