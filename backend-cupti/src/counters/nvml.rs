//! Power, clocks, temperature and throttling, from NVML. They need no privilege.

use std::ffi::c_char;
use std::path::Path;

use gputrace_core::{Error, Result, Sinks};
use gputrace_cuda_driver::driver::Driver;
use gputrace_cuda_driver::function_table;

use super::gauge_track::GaugeTrack;
use crate::sys::{Handle, SUCCESS, constants, open_library, query};

const SONAME: &str = "libnvidia-ml.so.1";

constants! {
    CLOCK_SM = 1, "NVML_CLOCK_SM";
    CLOCK_MEMORY = 2, "NVML_CLOCK_MEM";
    SENSOR_GPU = 0, "NVML_TEMPERATURE_GPU";
    BY_POWER = 0x84, "(nvmlClocksEventReasonSwPowerCap | nvmlClocksThrottleReasonHwPowerBrakeSlowdown)";
    BY_HEAT = 0x60, "(nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown)";
    BY_HARDWARE = 0x8, "nvmlClocksThrottleReasonHwSlowdown";
}

function_table! {
    Nvml {
        init = "nvmlInit_v2"();
        device = "nvmlDeviceGetHandleByPciBusId_v2"(*const c_char, *mut Handle);
        milliwatts = "nvmlDeviceGetPowerUsage"(Handle, *mut u32);
        megahertz = "nvmlDeviceGetClockInfo"(Handle, u32, *mut u32);
        #[optional] celsius = "nvmlDeviceGetTemperature"(Handle, u32, *mut u32);
        #[optional] reasons = "nvmlDeviceGetCurrentClocksEventReasons"(Handle, *mut u64);
        #[optional] older_reasons = "nvmlDeviceGetCurrentClocksThrottleReasons"(Handle, *mut u64);
    }
}

const TITLES: [&str; 7] = [
    "Power (W)",
    "SM clock (MHz)",
    "Memory clock (MHz)",
    "Temperature (°C)",
    "Throttled by power",
    "Throttled by heat",
    "Throttled by hardware",
];

pub struct Sensors {
    nvml: Nvml,
    handle: Handle,
    tracks: [GaugeTrack; TITLES.len()],
}

impl Sensors {
    /// NVML numbers the GPUs in its own way, so the device is found by its address. It is never shut down.
    pub fn open(driver: Option<&Driver>, device: u32) -> Result<Self> {
        let missing = |why: String| {
            Error::new(
                format!("power, clocks and temperature are not sampled: {why}"),
                "They come from NVML, which a container gets with NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
            )
        };
        let nvml = Nvml::resolve(open_library(Path::new(SONAME), 0).map_err(missing)?);
        let nvml = nvml.map_err(|symbol| missing(format!("{SONAME} lacks {symbol}")))?;
        let address = driver.and_then(|driver| driver.pci_address(device));
        let address = address.ok_or_else(|| missing(format!("the driver gives no address for GPU {device}")))?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the address is terminated, and the pointer is writable.
        let status = unsafe {
            match (nvml.init)() {
                SUCCESS => (nvml.device)(address.as_ptr(), &mut handle),
                refusal => refusal,
            }
        };
        if status != SUCCESS {
            return Err(missing(format!("NVML gave error {status}")));
        }
        Ok(Self { nvml, handle, tracks: TITLES.map(|title| GaugeTrack::new(device, title)) })
    }

    /// A sensor that the GPU lacks has no track.
    pub fn read(&mut self, sinks: &Sinks) {
        let Self { nvml, handle, tracks } = self;
        // SAFETY: the handle is NVML's, and each pointer is writable.
        let values = unsafe {
            let megahertz = |clock| query(|value| (nvml.megahertz)(*handle, clock, value)).map(f64::from);
            let reasons = nvml.reasons.or(nvml.older_reasons).and_then(|get| query(|bits| get(*handle, bits)));
            let throttled = |mask: u32| reasons.map(|bits| f64::from(bits & u64::from(mask) != 0));
            [
                query(|value| (nvml.milliwatts)(*handle, value)).map(|milliwatts| f64::from(milliwatts) / 1000.0),
                megahertz(CLOCK_SM),
                megahertz(CLOCK_MEMORY),
                nvml.celsius.and_then(|get| query(|value| get(*handle, SENSOR_GPU, value))).map(f64::from),
                throttled(BY_POWER),
                throttled(BY_HEAT),
                throttled(BY_HARDWARE),
            ]
        };
        let at = sinks.clock.now();
        for (track, value) in tracks.iter_mut().zip(values) {
            if let Some(value) = value {
                track.add(sinks, at, value);
            }
        }
    }
}
