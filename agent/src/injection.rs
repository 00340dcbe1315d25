//! The variables that make each driver load the agent.

use std::ffi::OsString;
use std::path::Path;

/// Each names one tool alone.
const SINGLE_VARIABLES: &[&str] = &[
    gputrace_backend_mock::injection::VARIABLE,
    #[cfg(feature = "cuda")]
    gputrace_backend_cupti::DRIVER_INJECTION_VARIABLE,
    #[cfg(feature = "cuda")]
    gputrace_nvtx::INJECTION_VARIABLE,
];

pub fn environment(agent: &Path) -> Vec<(&'static str, OsString)> {
    let variables = SINGLE_VARIABLES.iter().map(|&variable| (variable, agent.into()));
    #[cfg(feature = "rocm")]
    let variables = variables.chain(gputrace_backend_rocprof::environment(agent));
    variables.collect()
}

/// `watch` has no use for the driver's variable, and leaves NVTX to a profiler that it runs under. Returns that
/// variable too, if it does so.
#[cfg(feature = "cuda")]
pub fn environment_to_watch(agent: &Path) -> (Vec<(&'static str, OsString)>, Option<&'static str>) {
    let left = Some(gputrace_nvtx::INJECTION_VARIABLE).filter(|variable| is_taken(variable, agent));
    let mut variables = environment(agent);
    variables.retain(|&(name, _)| name != gputrace_backend_cupti::DRIVER_INJECTION_VARIABLE && Some(name) != left);
    (variables, left)
}

pub fn taken_by_another_tool(agent: &Path) -> Option<&'static str> {
    SINGLE_VARIABLES.iter().copied().find(|variable| is_taken(variable, agent))
}

fn is_taken(variable: &str, agent: &Path) -> bool {
    std::env::var_os(variable).is_some_and(|other| !other.is_empty() && other != agent)
}
