//! The device memory in use, from a file's allocations and frees.

use foldhash::HashMap;

#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
pub struct MemorySample {
    pub at: i64,
    pub device: u32,
    pub bytes: u64,
    /// The part that PyTorch's allocator has given out.
    pub allocated: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct MemoryChange {
    pub at: i64,
    pub address: u64,
    /// The device and the size, or `None` for a free.
    pub allocation: Option<(u32, u64)>,
}

/// What was allocated before the profiler began is not counted, and so neither is its free.
pub fn memory_in_use(mut changes: Vec<MemoryChange>) -> Vec<MemorySample> {
    changes.sort_by_key(|change| change.at);
    let mut live = HashMap::<u64, Vec<(u32, u64)>>::default();
    let mut latest = HashMap::<u32, MemorySample>::default();
    let mut samples = Vec::new();
    for MemoryChange { at, address, allocation } in changes {
        let at_address = live.entry(address).or_default();
        let Some((device, bytes)) = allocation.or_else(|| at_address.pop()) else { continue };
        at_address.extend(allocation);
        let sample = latest.entry(device).or_insert(MemorySample { at: i64::MIN, device, bytes: 0, allocated: None });
        // Two values at one time could be shown in either order.
        sample.at = at.max(sample.at + 1);
        sample.bytes =
            if allocation.is_some() { sample.bytes.saturating_add(bytes) } else { sample.bytes.saturating_sub(bytes) };
        samples.push(*sample);
    }
    samples
}
