//! Joining a program that has loaded the driver, or even started it, without us.

use crate::driver::Driver;
use crate::sys::{self, ask};
use crate::tracer::SHARED;
use crate::{peers, resources};

/// `None` if the driver has not been loaded.
pub fn has_started() -> Option<bool> {
    // SAFETY: the pointer is writable. Before `cuInit` it only fails.
    Driver::loaded().map(|driver| ask(|count| unsafe { (driver.device_count)(count) }).is_some())
}

/// Does what the driver's start, and whatever may have followed it, would have set off.
pub fn catch_up() {
    let Some(shared) = SHARED.get() else { return };
    if let Some(dump) = shared.cupti.enable_and_dump {
        // SAFETY: takes a number. If it fails, the devices only lack their names.
        unsafe { dump(sys::KIND_DEVICE) };
    }
    resources::driver_started(shared);
    peers::expect(shared);
}
