//! What a kernel's launch says of its grid and its stream.

use gputrace_core::KernelShape;

use crate::api::Handle;
use crate::call::Call;
use crate::spec::Action;

const ATTRIBUTE_CLUSTER: u32 = 4;

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    pub stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: u32,
}

#[repr(C)]
struct LaunchAttribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl LaunchConfig {
    /// With the kernel's handle. `action` is the call's.
    #[inline(always)]
    pub fn of(call: &Call<'_>, action: Action) -> Option<(Self, Handle)> {
        if action == Action::LaunchWithConfig {
            // SAFETY: the argument is null or a configuration.
            return Some((*unsafe { (call.arguments[0] as *const Self).as_ref() }?, call.handle(1)));
        }
        let number = |index: usize| call.arguments[index] as u32;
        let config = Self {
            grid: [1, 2, 3].map(number),
            block: [4, 5, 6].map(number),
            shared_bytes: number(7),
            stream: call.handle(8),
            attributes: std::ptr::null(),
            attribute_count: 0,
        };
        Some((config, call.handle(0)))
    }

    /// Only once the driver has accepted it.
    pub fn shape(&self) -> KernelShape {
        // SAFETY: the driver has read as many attributes.
        let mut attributes = (0..self.attribute_count as usize).map(|index| unsafe { &*self.attributes.add(index) });
        let cluster = attributes.find(|attribute| attribute.id == ATTRIBUTE_CLUSTER);
        KernelShape {
            grid: self.grid,
            block: self.block,
            cluster: cluster.map_or([0; 3], |attribute| [0, 1, 2].map(|axis| attribute.value[axis])),
            dynamic_shared_bytes: self.shared_bytes,
            ..KernelShape::default()
        }
    }
}
