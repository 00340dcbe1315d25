//! Gets between a running program and its GPU libraries: those it has loaded, and those it has yet to.
#![allow(unsafe_code)]

use std::path::Path;

use gputrace_core::{Config, Error, Result, Schedule, Trigger};
use gputrace_process::guest::{ProcessLocal, lock};
use gputrace_run_folder::{Plan, remove_abandoned_folders, remove_stale_spools};

use super::{Agent, hook, outer};
use crate::session::Session;
use crate::{entry, injection};

/// Does nothing the second time.
pub fn prepare(agent: Agent<'_>) -> Result<&'static Session> {
    static ONE_AT_A_TIME: ProcessLocal<std::sync::Mutex<()>> = ProcessLocal::empty();
    let _lock = lock(ONE_AT_A_TIME.get_or_set(Default::default));
    if std::env::var_os(Plan::VARIABLE).is_some() {
        return Err(Error::new(
            "this process is already being recorded, by `gputrace record` or `watch`",
            "Run it without that, or leave out its own recording: its ranges go into that trace.",
        ));
    }
    if let Some(session) = Session::current() {
        return Ok(session);
    }
    #[cfg(feature = "rocm")]
    if gputrace_backend_rocprof::has_started() {
        return Err(Error::new(
            "ROCm has already started, and queues that exist cannot be traced",
            "Call gputrace's prepare before the first use of the GPU, or run under `gputrace record --paused`.",
        ));
    }
    remove_abandoned_folders();
    remove_stale_spools();
    let agent = agent()?;
    if outer::own_path().as_ref() != Some(&agent) {
        pass_on_to_us(&agent)?;
    }

    #[allow(unused_mut)]
    let mut config = Config {
        schedule: Schedule { trigger: Trigger::Command, ..Schedule::default() },
        host_samples: gputrace_core::default_host_samples()?,
        ..Config::default()
    };
    #[cfg(feature = "cuda")]
    let cuda_has_started = gputrace_backend_cupti::late::has_started();
    #[cfg(feature = "cuda")]
    if cuda_has_started == Some(true) {
        // It would be a sum with its first terms missing.
        config.kinds.0.remove(&gputrace_core::ActivityKind::Memory);
    }
    let no_session = || Error::new("cannot set up the tracing", "Free some memory, or raise the limit on threads.");
    let session = Session::start_idle(config, hook::make_room).ok_or_else(no_session)?;
    // The drivers offer no other way in.
    gputrace_process::set_variables(&injection::environment(&agent)).map_err(|error| {
        Error::new(format!("cannot name the agent in the environment: {error}"), "Rename its folder.")
    })?;
    #[cfg(feature = "cuda")]
    if let Some(has_started) = cuda_has_started {
        entry::cuda::join();
        if has_started {
            gputrace_backend_cupti::late::catch_up();
        }
    }
    Ok(session)
}

fn pass_on_to_us(agent: &Path) -> Result<()> {
    // SAFETY: it is the agent of this build, which is never unloaded.
    let pass_on = unsafe {
        libloading::Library::new(agent).and_then(|copy| Ok(*copy.get::<entry::PassOn>("gputrace_private_pass_on")?))
    };
    let unloadable = |error| {
        Error::new(format!("cannot load {}: {error}", agent.display()), "Set XDG_CACHE_HOME to another folder.")
    };
    pass_on.map(|pass_on| pass_on(&entry::OWN)).map_err(unloadable)
}
