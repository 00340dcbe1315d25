//! How large each kernel's launches were, to tell more work from slower work.

use foldhash::HashMap;
use gputrace_core::{Batch, Call, Detail, Op, OpKind, Text, Unsampled};

/// By name: the launches, and all of their blocks.
#[derive(Default)]
pub struct KernelSizes(HashMap<Text, (u64, f64)>);

impl KernelSizes {
    pub fn add(&mut self, batch: &Batch) {
        // By address: a batch has few names, and they are long.
        let mut sums = HashMap::default();
        for slice in &batch.slices {
            let (name, size) = match &slice.detail {
                Detail::Op(Op { kind: OpKind::Kernel(shape), .. }) => {
                    (&slice.name, shape.grid.iter().map(|&size| f64::from(size.max(1))).product())
                }
                Detail::Call(Call { kernel: Some(name), unsampled: Some(Unsampled::Kernel { blocks }), .. }) => {
                    (name, f64::from(*blocks).max(1.0))
                }
                _ => continue,
            };
            let (_, count, blocks) = sums.entry(name.as_ptr()).or_insert((name, 0, 0.0));
            *count += 1;
            *blocks += size;
        }
        for (name, count, blocks) in sums.into_values() {
            let known = self.0.entry(name.clone()).or_default();
            *known = (known.0 + count, known.1 + blocks);
        }
    }

    /// One where the trace does not say.
    pub fn mean_blocks(&self, kernel: &str) -> f64 {
        self.0.get(kernel).map_or(1.0, |&(count, blocks)| blocks / count as f64)
    }
}
