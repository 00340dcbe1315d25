//! Theoretical occupancy: the share of a multiprocessor's warps that a kernel's blocks can fill.

use gputrace_core::KernelShape;

const WARP_THREADS: u64 = 32;
const REGISTER_GRANULE: u64 = 256;

/// What one multiprocessor has.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub capability: (u32, u32),
    pub warps: u32,
    pub blocks: u32,
    pub registers: u32,
    pub shared_bytes: u32,
}

impl Limits {
    /// In hundredths of a percent.
    pub fn occupancy(&self, shape: &KernelShape) -> Option<u16> {
        let threads = shape.block.iter().try_fold(1u64, |product, &size| product.checked_mul(size.into()))?;
        let warps = threads.div_ceil(WARP_THREADS);
        let by_warps = u64::from(self.warps).checked_div(warps)?;

        // A warp's registers all come from one scheduler's part of the file.
        let schedulers = if self.capability == (6, 0) { 2 } else { 4 };
        let warp_registers = (u64::from(shape.registers) * WARP_THREADS).next_multiple_of(REGISTER_GRANULE);
        let by_registers =
            (u64::from(self.registers) / schedulers).checked_div(warp_registers).map(|each| each * schedulers / warps);

        // From Ampere on, the driver keeps a kilobyte of each block's shared memory.
        let (reserved, granule) = if self.capability.0 >= 8 { (1024, 128) } else { (0, 256) };
        let shared = u64::from(shape.static_shared_bytes) + u64::from(shape.dynamic_shared_bytes) + reserved;
        let by_shared = u64::from(self.shared_bytes).checked_div(shared.next_multiple_of(granule));

        let blocks = [Some(by_warps), Some(self.blocks.into()), by_registers, by_shared].into_iter().flatten().min()?;
        (blocks * warps * 10_000 + u64::from(self.warps) / 2).checked_div(self.warps.into())?.try_into().ok()
    }
}
