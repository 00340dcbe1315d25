//! The variables that bring the agent and its plan into the program.

use std::ffi::OsString;

use gputrace_agent::injection;
use gputrace_core::{Error, Notice, Result};
use gputrace_run_folder::Plan;

use crate::agent_library;

#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub fn for_program(plan: &Plan, command: &[OsString], show: &dyn Fn(&Notice)) -> Result<Vec<(&'static str, OsString)>> {
    let agent = agent_library::unpack()?;
    let plan_json = serde_json::to_string(plan)
        .map_err(|error| Error::new(format!("cannot pass the options on: {error}"), "Use paths that are UTF-8."))?;
    let mut environment =
        vec![(Plan::VARIABLE, OsString::from(plan_json)), (Plan::AGENT_VARIABLE, agent.clone().into())];
    #[cfg(feature = "cuda")]
    if plan.config.sampling.is_some() {
        let (variables, left) = injection::environment_to_watch(&agent);
        environment.extend(variables);
        environment.extend(crate::preload_library::environment()?);
        if let Some(variable) = left {
            let problem = format!("{variable} names another tool, which gets the ranges and NCCL's facts");
            show(&Notice::warning(Error::new(problem, "Unset it for gputrace to have them.")));
        }
        return Ok(environment);
    }
    environment.extend(injection::environment(&agent));
    #[cfg(feature = "cuda")]
    environment.extend(command.first().and_then(|program| super::preload::environment(program, &agent)));
    if let Some(variable) = injection::taken_by_another_tool(&agent) {
        let problem = format!("{variable} named another tool, which will now see nothing");
        show(&Notice::warning(Error::new(problem, "Run one tracer at a time.")));
    }
    Ok(environment)
}
