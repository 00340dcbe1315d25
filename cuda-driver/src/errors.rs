//! What a call's failure is called in the trace.

use std::io::Write;

use gputrace_core::{ApiStatus, Layer};

use crate::driver::Driver;

/// The errors, the same for the driver and the runtime, with which work on the device has brought its context down.
const DEVICE_FAULTS: [u32; 14] = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 911];

/// Its name is the driver's, or else its type and number, written in `room`.
pub fn describe<'a>(driver: Option<&Driver>, layer: Layer, code: u32, room: &'a mut [u8]) -> ApiStatus<'a> {
    let known = driver.filter(|_| layer == Layer::Driver).and_then(|driver| driver.name_of_error(code));
    let name = known.unwrap_or_else(|| {
        let kind = if layer == Layer::Driver { "CUresult" } else { "cudaError_t" };
        let mut cursor = std::io::Cursor::new(&mut *room);
        let _ = write!(cursor, "{kind} {code}");
        let len = cursor.position() as usize;
        &room[..len]
    });
    if DEVICE_FAULTS.contains(&code) { ApiStatus::Faulted(name) } else { ApiStatus::Failed(name) }
}
