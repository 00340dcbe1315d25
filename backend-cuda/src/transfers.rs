//! What a copy or a memset does, as its arguments tell.

use gputrace_core::{Direction, Memcpy, MemoryKind};
use gputrace_cuda_driver::parameters::word;

use crate::api::Api;
use crate::call::Call;
use crate::spec::Ends;

/// A pointer's memory type, whether it is managed, and its device.
const ATTRIBUTES: [u32; 3] = [2, 8, 9];
const MEMORY_HOST: u32 = 1;
const MEMORY_ARRAY: u32 = 3;
/// Where the description of a 2D or a 3D copy has the memory types of its source and its destination, in words.
/// After each come an address on the host, and one on a device.
const TYPES_2D: [usize; 2] = [2, 9];
const TYPES_3D: [usize; 2] = [4, 15];
/// The driver puts such an upload from pageable memory in among the stream's commands.
const LARGEST_INLINE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
struct Place {
    kind: MemoryKind,
    device: u32,
}

const ARRAY: Place = Place { kind: MemoryKind::Array, device: 0 };
const UNKNOWN: Place = Place { kind: MemoryKind::Unknown, device: 0 };

pub fn describe_copy(api: &Api, call: &Call<'_>, bytes: u64) -> Memcpy {
    let at = |index: usize| place_of(api, call.arguments[index]);
    let [source, destination] = match call.spec().ends {
        Ends::Addresses => [at(1), at(0)],
        Ends::Peers => [at(2), at(0)],
        Ends::ToArray => [at(2), ARRAY],
        Ends::FromArray => [ARRAY, at(0)],
        Ends::Arrays => [ARRAY, ARRAY],
        Ends::Described2d => TYPES_2D.map(|index| described(api, call, index).unwrap_or(UNKNOWN)),
        Ends::Described3d => TYPES_3D.map(|index| described(api, call, index).unwrap_or(UNKNOWN)),
        Ends::Unknown => [UNKNOWN; 2],
    };
    let is_on_host = |place: Place| matches!(place.kind, MemoryKind::Pageable | MemoryKind::Pinned);
    let kinds = [source.kind, destination.kind];
    let is_between_gpus = kinds == [MemoryKind::Device; 2] && source.device != destination.device;
    let direction = match [source, destination].map(is_on_host) {
        _ if kinds.contains(&MemoryKind::Unknown) => Direction::Unknown,
        [true, true] => Direction::HostToHost,
        [true, false] => Direction::HostToDevice,
        [false, true] => Direction::DeviceToHost,
        [false, false] if is_between_gpus => Direction::PeerToPeer,
        [false, false] => Direction::DeviceToDevice,
    };
    let peers = is_between_gpus.then_some([source.device, destination.device]);
    Memcpy { bytes, direction, source: source.kind, destination: destination.kind, peers }
}

/// Whether the call only queues the copy. Others may wait for the stream, which must then not be held.
pub fn only_queues(call: &Call<'_>, copy: &Memcpy) -> bool {
    let is_direct = |kind| matches!(kind, MemoryKind::Device | MemoryKind::Pinned);
    let is_asynchronous = call.spec().is_async || copy.direction == Direction::DeviceToDevice;
    is_asynchronous && is_direct(copy.source) && is_direct(copy.destination) && copy.direction != Direction::HostToHost
}

pub fn may_take_copy_engine(copy: &Memcpy) -> bool {
    match copy.direction {
        Direction::DeviceToDevice => false,
        Direction::HostToDevice => copy.source != MemoryKind::Pageable || copy.bytes > LARGEST_INLINE_BYTES,
        _ => true,
    }
}

/// Whether its stream has finished by the time that the call returns.
pub fn waits_for_stream(call: &Call<'_>, copy: &Memcpy) -> bool {
    copy.direction == Direction::DeviceToHost && !call.spec().is_async
}

pub fn memset_only_queues(api: &Api, call: &Call<'_>) -> bool {
    call.spec().is_async || place_of(api, call.arguments[0]).kind == MemoryKind::Device
}

pub fn memset_value(call: &Call<'_>) -> u32 {
    let value = call.arguments[if call.spec().name.starts_with("cuMemsetD2D") { 2 } else { 1 }] as u32;
    value & (u32::MAX >> (32 - 8 * call.spec().element_bytes))
}

fn described(api: &Api, call: &Call<'_>, index: usize) -> Option<Place> {
    // SAFETY: the first argument is null or the copy's description, which has these words.
    let word = |index| unsafe { word(call.arguments[0] as *const u64, index) };
    Some(match word(index)? as u32 {
        MEMORY_ARRAY => ARRAY,
        MEMORY_HOST => place_of(api, word(index + 1)?),
        _ => place_of(api, word(index + 2)?),
    })
}

fn place_of(api: &Api, address: u64) -> Place {
    let mut values = [0u32; 3];
    let places = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    // SAFETY: each attribute has room. The driver takes any address, and gives zeros for one that it does not know.
    if unsafe { (api.pointer_attributes)(3, ATTRIBUTES.as_ptr(), places.as_ptr(), address) } != 0 {
        return UNKNOWN;
    }
    let [memory_type, is_managed, device] = values;
    let kind = match memory_type {
        _ if is_managed != 0 => MemoryKind::Managed,
        0 => MemoryKind::Pageable,
        MEMORY_HOST => MemoryKind::Pinned,
        _ => MemoryKind::Device,
    };
    Place { kind, device }
}
