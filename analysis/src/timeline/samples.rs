//! What a sampled trace's timeline holds beside its operations.

use foldhash::HashMap;
use gputrace_core::{Call, CallClass, Direction, Queue, Slice, ThreadId, Timed, Unsampled};

use crate::estimator::{Error, Expected};

/// A call that returned only when earlier work had finished.
#[derive(Clone, Copy)]
pub struct Barrier {
    pub entered: u64,
    pub returned: u64,
    /// `None` for all streams of the device that its thread used last.
    pub queue: Option<Queue>,
    pub thread: ThreadId,
}

/// What the calls say of when their work ran. It is used up in placing that work.
#[derive(Default)]
pub struct Evidence {
    pub barriers: Vec<Barrier>,
    /// When each timed launch that does not wait for its stream was entered, and when it returned.
    pub timed_launches: Vec<(u64, u64)>,
    /// The launch, the site and the bytes of each copy that was not timed.
    pub copies: Vec<(u64, u32, u64)>,
}

impl Evidence {
    pub fn add_call(&mut self, slice: &Slice, call: &Call, thread: ThreadId) {
        let Some(returned) = slice.end.filter(|_| call.error.is_none()) else { return };
        if call.ops > 0 && call.class != CallClass::Memcpy {
            self.timed_launches.push((slice.start.0, returned.0));
        }
        let is_async = || slice.name.contains("Async");
        let waits = match call.unsampled {
            Some(Unsampled::Memcpy { direction: Direction::DeviceToHost, pageable }) => pageable || !is_async(),
            Some(Unsampled::Memcpy { direction: Direction::HostToDevice, .. }) => !is_async(),
            _ if call.class != CallClass::Sync => false,
            _ => call.queue.is_some() || ["Ctx", "Device"].iter().any(|all| slice.name.contains(all)),
        };
        if waits {
            self.barriers.push(Barrier { entered: slice.start.0, returned: returned.0, queue: call.queue, thread });
        }
    }
}

/// What is expected of a site's operations.
#[derive(Clone, Copy)]
pub struct SiteEstimate {
    /// `None` if its time is unknown.
    pub each: Option<Expected>,
    /// Of each, in the sum of those of one range or one stack, which has only some of the samples.
    pub error_in_group: Error,
}

#[derive(Default)]
pub struct Samples {
    /// By start and site. The other timed operations were timed exactly.
    pub timed: HashMap<(u64, u32), Timed>,
    pub evidence: Evidence,
    pub by_site: Vec<SiteEstimate>,
    /// How many operations have no sample of their name.
    pub unknown_ops: u64,
    /// The share of the samples' error that is left in the busy time, once waits have shown how long some work took.
    pub share_of_error_in_busy_time: f64,
}
