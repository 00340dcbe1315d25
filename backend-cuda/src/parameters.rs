//! How large a kernel's parameters are. A held kernel with large ones starts late if the GPU's cache is cold, and that
//! lies between the sample's events.

use gputrace_cuda_driver::sys::{SUCCESS, Status};

use crate::api::{Api, Handle};

/// On an H200, 192 bytes never start late. 208 do by 0.5 µs, and 320 or more by 0.9.
const LARGEST_SMALL_BYTES: usize = 192;
/// The driver's answer for an index past the last parameter.
const INVALID_VALUE: Status = 1;

/// In order of how much is known to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parameters {
    /// Drivers before 12.4 do not tell.
    Unknown,
    Small,
    Large,
}

type Getter = unsafe extern "C" fn(Handle, usize, *mut usize, *mut usize) -> Status;

impl Parameters {
    /// The driver has just launched `kernel`. Each getter takes one kind of handle, and finds nothing in the other.
    pub fn of(api: &Api, kernel: Handle) -> Self {
        let getters = [api.kernel_parameter, api.function_parameter].into_iter().flatten();
        getters.map(|get| Self::read(get, kernel)).max().unwrap_or(Self::Unknown)
    }

    fn read(get: Getter, kernel: Handle) -> Self {
        // Each takes a byte at least.
        for index in 0..=LARGEST_SMALL_BYTES {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: the handle is live, and the pointers are writable.
            match unsafe { get(kernel, index, &mut offset, &mut bytes) } {
                SUCCESS if offset + bytes > LARGEST_SMALL_BYTES => return Self::Large,
                SUCCESS => {}
                INVALID_VALUE => return Self::Small,
                _ => break,
            }
        }
        Self::Unknown
    }
}
