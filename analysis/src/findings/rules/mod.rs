//! The rules. To add one, give it a file, a [`FindingKind`](super::FindingKind) and a line in [`ALL`].

mod compilation;
mod cpu_contention;
mod exposed_comm;
mod host_code;
mod host_kinds;
mod host_places;
mod launch_bound;
mod memory_growth;
mod no_tensor_cores;
mod out_of_memory;
mod pageable_copy;
mod slow_rank;
mod slow_shape;
mod sync;

use super::finding::Finding;
use super::replay::Job;
pub use host_kinds::hide_behind_loader;
pub use slow_rank::fold_into_slow_rank;

type Rule = fn(&Job<'_>) -> Vec<Finding>;

/// Equal gains stand in this order.
pub const ALL: [Rule; 13] = [
    |job| Vec::from_iter(slow_rank::find(job)),
    |job| Vec::from_iter(compilation::find(job)),
    host_kinds::find,
    host_code::find,
    |job| Vec::from_iter(cpu_contention::find(job)),
    |job| Vec::from_iter(sync::find(job)),
    |job| Vec::from_iter(launch_bound::find(job)),
    |job| Vec::from_iter(pageable_copy::find(job)),
    |job| Vec::from_iter(no_tensor_cores::find(job)),
    |job| Vec::from_iter(slow_shape::find(job)),
    |job| Vec::from_iter(exposed_comm::find(job)),
    |job| Vec::from_iter(out_of_memory::find(job)),
    |job| Vec::from_iter(memory_growth::find(job)),
];
