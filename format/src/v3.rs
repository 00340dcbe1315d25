//! Version 3 adds sampled timing: calls whose work was not timed, which an older reader would take for idle time.
//! It also adds samples of the host, in a category and on a track that an older reader does not know.

use gputrace_core::{self as model, CorrelationId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::v1::Queue;

pub const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct StreamProgress {
    queue: Queue,
    launch: u64,
    at: u64,
    has_finished: bool,
}

impl From<&model::StreamProgress> for StreamProgress {
    fn from(progress: &model::StreamProgress) -> Self {
        let &model::StreamProgress { queue, launch, at, has_finished } = progress;
        Self { queue: queue.into(), launch: launch.0, at: at.0, has_finished }
    }
}

impl From<StreamProgress> for model::StreamProgress {
    fn from(stored: StreamProgress) -> Self {
        let StreamProgress { queue, launch, at, has_finished } = stored;
        Self { queue: queue.into(), launch: CorrelationId(launch), at: Timestamp(at), has_finished }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SampleError {
    samples: u64,
    error_ns: Option<u64>,
}

impl From<model::SampleError> for SampleError {
    fn from(model::SampleError { samples, error_ns }: model::SampleError) -> Self {
        Self { samples, error_ns }
    }
}

impl From<SampleError> for model::SampleError {
    fn from(SampleError { samples, error_ns }: SampleError) -> Self {
        Self { samples, error_ns }
    }
}
