//! What `gputrace doctor` asks about NVIDIA. Run these in a process of their own: with no driver, some releases of
//! CUPTI crash.

use std::path::Path;

use gputrace_core::{Error, Finding};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::c_bytes;

use crate::discovery;
use crate::sys::{SUCCESS, query};

pub const ALLOW_COUNTERS: &str = "To read the GPU's counters, have CAP_SYS_ADMIN (as root, or with docker run \
    --cap-add SYS_ADMIN), or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0.";

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;

pub fn check_driver() -> Vec<Finding> {
    let driver = match Driver::load() {
        Ok(driver) => driver,
        Err(cause) => {
            let remedy = "Install NVIDIA's driver, or start the container with its GPUs (docker run --gpus all).";
            return vec![Finding::problem("driver", Error::new(format!("no NVIDIA driver: {cause}"), remedy))];
        }
    };
    // SAFETY: the pointer is writable.
    let version = query(|version| unsafe { (driver.version)(version) }).unwrap_or(0);
    let detail = format!("NVIDIA, for CUDA up to {}.{}", version / 1000, version % 1000 / 10);
    let mut findings = vec![if version >= 12_000 {
        Finding::good("driver", detail)
    } else {
        Finding::problem("driver", Error::new(detail, "Upgrade to driver 525 or later, which runs CUDA 12."))
    }];
    findings.extend(gpus(&driver));
    findings.push(counters());
    findings
}

pub fn check_cupti(chosen: Option<&Path>) -> Finding {
    // The search looks at the loaded driver's version.
    let _ = Driver::load();
    match discovery::load(chosen) {
        Ok((_, found)) => {
            Finding::good("CUPTI", format!("{} at {}, because {}", found.version, found.path, found.reason))
        }
        Err(error) => Finding::problem("CUPTI", error),
    }
}

fn gpus(driver: &Driver) -> Vec<Finding> {
    // SAFETY: takes a number.
    let status = unsafe { (driver.init)(0) };
    let count = driver.gpu_count().unwrap_or(0);
    if status != SUCCESS || count <= 0 {
        let cause = String::from_utf8_lossy(driver.name_of_error(status).unwrap_or(b"unknown error"));
        let remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES.";
        return vec![Finding::problem("GPU", Error::new(format!("the driver offers no GPU ({cause})"), remedy))];
    }
    let describe = |device| {
        let mut room = [0; 257];
        // SAFETY: the buffer is one byte longer than the driver is told.
        let name = unsafe {
            (driver.device_name)(room.as_mut_ptr(), 256, device);
            c_bytes(room.as_ptr())
        };
        Finding::good("GPU", format!("{device}: {}", String::from_utf8_lossy(name)))
    };
    (0..count).map(describe).collect()
}

fn counters() -> Finding {
    let field = |file, name| {
        let text = std::fs::read_to_string(file).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)).map(|value: &str| value.trim().to_owned())
    };
    let capabilities = field("/proc/self/status", "CapEff:").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    let privileged = capabilities.is_some_and(|set| set & (1 << CAP_SYS_ADMIN | 1 << CAP_PERFMON) != 0);
    let remedy = format!("Tracing does not need them. {ALLOW_COUNTERS}");
    match field("/proc/driver/nvidia/params", "RmProfilingAdminOnly:").as_deref() {
        Some("0") => Finding::good("counters", "open to every user"),
        _ if privileged => Finding::good("counters", "open to this user"),
        Some(_) => Finding::note("counters", Error::new("restricted to administrators", remedy)),
        None => Finding::note("counters", Error::new("the driver does not say who may read them", remedy)),
    }
}
