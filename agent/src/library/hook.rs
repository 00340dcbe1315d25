//! Shows the program's calls to a hook of the user's too, for as long as a recording has one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use gputrace_core::{ApiCall, ApiReturn, DriverHook, Sinks, ThreadId, Timestamp};

static PLUGIN: RwLock<Option<Arc<dyn DriverHook>>> = RwLock::new(None);
/// So that without one, threads share no lock.
static HAS_PLUGIN: AtomicBool = AtomicBool::new(false);

struct WithPlugin(Arc<dyn DriverHook>);

pub fn make_room(sinks: &mut Sinks) {
    sinks.wrap_hook(|inner| Arc::new(WithPlugin(inner)));
}

pub fn set(hook: Option<Arc<dyn DriverHook>>) {
    // A forked child may find the lock held for good, and has no need of it until it has a hook.
    if HAS_PLUGIN.swap(hook.is_some(), Relaxed) || hook.is_some() {
        *PLUGIN.write().unwrap_or_else(PoisonError::into_inner) = hook;
    }
}

#[inline]
fn plugin() -> Option<Arc<dyn DriverHook>> {
    if HAS_PLUGIN.load(Relaxed) { PLUGIN.try_read().ok()?.clone() } else { None }
}

impl DriverHook for WithPlugin {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        self.0.enter(thread, at, call);
        if let Some(plugin) = plugin() {
            plugin.enter(thread, at, call);
        }
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        self.0.exit(thread, at, result);
        if let Some(plugin) = plugin() {
            plugin.exit(thread, at, result);
        }
    }
}
