//! A call whose texts are all in the string table, so that its records have a fixed length.

use super::packed_work::PackedWork;
use crate::{CallClass, CorrelationId, Queue};

/// A text's place in the string table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interned {
    pub(super) len: u32,
    pub(super) offset: u32,
}

/// See [`ApiCall`](crate::ApiCall). The default of a text is the empty one.
#[derive(Clone, Copy)]
pub struct KnownCall {
    pub name: Interned,
    pub class: CallClass,
    pub correlation: CorrelationId,
    pub kernel: Interned,
    pub queue: Queue,
    pub bytes: Option<u64>,
}

/// The return from such a call that has succeeded.
#[derive(Clone, Copy)]
pub struct KnownReturn {
    pub correlation: CorrelationId,
    pub work: PackedWork,
}
