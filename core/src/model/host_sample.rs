//! What a thread was seen to do while it was away from the GPU.

use std::sync::Arc;

use crate::named::named_enum;
use crate::{Args, Detail, Frame, Slice, Stack, Text, ThreadId, Timestamp, Track};

/// The packages, and the parts of packages, whose job is to make batches.
const DATA_LOADERS: [&str; 8] = [
    "/torch/utils/data/",
    "/torchdata/",
    "/tensorflow/python/data/",
    "-packages/grain/",
    "/nvidia/dali/",
    "-packages/ray/data/",
    "-packages/webdataset/",
    "-packages/datasets/iterable_dataset.py",
];

named_enum! {
    ThreadState {
        Running = "running",
        /// It could run, and had no processor.
        WaitingForCpu = "waiting_for_cpu",
        WaitingForGil = "waiting_for_gil",
        /// It collected Python's garbage, or was held up by a thread that did.
        Collecting = "gc",
        Sleeping = "sleeping",
        /// It waited for a file, a pipe or a socket.
        Io = "io",
        /// For a lock, a thread or a process, or the system does not say for what.
        Waiting = "waiting",
        Unknown = "unknown",
    }
}

named_enum! {
    /// What a sample's time is charged to. A wait for a processor goes to the work that it holds up.
    HostKind {
        DataLoader = "data_loader",
        Gc = "gc",
        Gil = "gil",
        Io = "io",
        /// The function that the thread was in.
        Code = "code",
    }
}

/// A run of samples that all showed the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostSample {
    pub state: ThreadState,
    pub stack: Option<Arc<Stack>>,
    /// The function and the line of the thread that held the GIL, if this one waited for it.
    pub holder: Option<Text>,
    pub holder_line: Option<Text>,
}

impl ThreadState {
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Running | Self::WaitingForCpu)
    }

    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Sleeping | Self::Io | Self::Waiting)
    }
}

impl Frame {
    pub fn is_data_loader(&self) -> bool {
        DATA_LOADERS.iter().any(|part| self.file.contains(part))
    }
}

impl HostSample {
    pub fn kind(&self) -> HostKind {
        let is_loading = || self.stack.iter().flat_map(|stack| &stack.frames).any(|frame| frame.is_data_loader());
        match self.state {
            ThreadState::Collecting => HostKind::Gc,
            ThreadState::WaitingForGil => HostKind::Gil,
            _ if is_loading() => HostKind::DataLoader,
            ThreadState::Io => HostKind::Io,
            _ => HostKind::Code,
        }
    }

    /// The function that holds the stack's [line](Stack::line).
    pub fn function(&self) -> Option<&Text> {
        Some(&self.stack.as_ref()?.own_frames().next_back()?.function)
    }

    pub fn slice(self, thread: ThreadId, start: Timestamp, end: Timestamp) -> Slice {
        let name = match self.kind() {
            _ if self.state == ThreadState::WaitingForCpu => "waiting for a processor".into(),
            HostKind::DataLoader => "data loader".into(),
            HostKind::Gc => "garbage collection".into(),
            HostKind::Gil => "waiting for the GIL".into(),
            HostKind::Io => "I/O".into(),
            HostKind::Code => self.function().cloned().unwrap_or_else(|| self.state.name().into()),
        };
        let detail = Detail::Host(self);
        Slice { track: Track::Samples(thread), name, start, end: Some(end), detail, args: Args::NONE }
    }
}
