//! `gputrace report`.

mod counters;
mod ending;
mod findings;
mod hang;
mod idle;
#[cfg(feature = "rocm")]
mod instructions;
mod model;
pub mod ranks;
mod screen;
mod stacks;
mod steps;
mod totals;
mod verdict;
mod view;
mod whole_run;

use gputrace_analysis::{Report, Totals};
use gputrace_core::{Error, Result};

use crate::cli::{By, ReportArgs};
use crate::exit_status::FAILED_CHECK;
use crate::input::Input;
use crate::text;
pub use idle::explain;
pub use totals::error;
pub use verdict::{contents, timed, verdict_lines};
use view::View;
pub use whole_run::heading as whole_run_heading;

pub fn run(args: &ReportArgs) -> Result<u8> {
    if args.counter.is_some() && !matches!(args.by, Some(By::Op | By::Stack)) {
        return Err(Error::new("--counter has nothing to be totalled by", "Add --by op or --by stack."));
    }
    let view = View::new(args)?;
    let mut input = Input::find(&args.traces)?;
    let mut trace = input.trace_for_report(args.cut, args.step.as_deref())?;
    if let Some(name) = &args.counter {
        trace.choose_counter(name)?;
    }
    #[cfg(feature = "rocm")]
    let instructions = instructions::Instructions::wanted(args, &view, &input, &trace.traced_dispatches);
    let mut report = Report::new(trace, stacks::wanted(args));
    let output = if args.json {
        select_rows(&mut report.totals, &view);
        view.select(&mut report.job.collectives, |row| view.matches(&ranks::title(row)));
        if let Some(whole_run) = &mut report.whole_run {
            view.select(&mut whole_run.kernels, |kernel| view.matches(&kernel.name));
        }
        if let Some(steady) = &mut report.steady {
            select_rows(&mut steady.totals, &view);
        }
        #[cfg(feature = "rocm")]
        let report = instructions.added_to(&report, &view);
        text::json(&report)?
    } else {
        let lines = screen::lines(&report, args, &view);
        #[cfg(feature = "rocm")]
        let lines = [lines, instructions.lines(&view)].concat();
        lines.join("\n")
    };
    text::print(&(output + "\n"))?;
    Ok(if args.check && !report.verdict.complete { FAILED_CHECK } else { 0 })
}

fn select_rows(totals: &mut Totals, view: &View) {
    view.select(&mut totals.kernels, |kernel| view.matches(&kernel.name));
    view.select(&mut totals.by_graph, |graph| view.matches(&graph.name));
    view.select(&mut totals.by_range, |range| view.matches(&range.name));
    view.select(&mut totals.by_op, |operator| stacks::is_operator_wanted(operator, view));
    view.select(&mut totals.by_module, |module| model::is_module_wanted(module, view));
    view.select(&mut totals.by_shape, |row| view.matches(&model::shape_title(row)));
    if let Some(by_stack) = &mut totals.by_stack {
        view.select(by_stack, |stack| stacks::is_stack_wanted(stack, view));
    }
}
