//! The formats that hold totals by stack, and no timeline.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use gputrace_analysis::{PathStyle, Timing, Trace};
use gputrace_core::{Error, Result};
use gputrace_exporters::Folded;

use super::draft::Draft;
use crate::cli::{ExportArgs, Format};
use crate::input::Input;
use crate::text::{self, counted};
use crate::{output, report};

pub fn run(input: &mut Input, args: &ExportArgs, format: Format, output: &Path) -> Result<()> {
    let draft = Draft::new(input, output, false)?;
    let trace = input.trace(args.cut, None)?;
    let (title, folded) = if args.idle { ("GPU idle time", idle_time(&trace)) } else { ("GPU time", gpu_time(&trace)) };
    if folded.total_ns() == 0 {
        let problem = format!("there is no {title} to export");
        return Err(Error::new(problem, "See what the trace holds with `gputrace report`."));
    }
    let mut remarks = if trace.verdict.complete { Vec::new() } else { report::verdict_lines(&trace.verdict, false) };
    if trace.verdict.timing == Timing::Sampled {
        remarks.push("the times are estimated from samples".into());
    }
    let write = || -> io::Result<()> {
        let file = BufWriter::new(File::create(draft.path())?);
        match format {
            Format::Flamegraph => folded.write_svg(title, remarks.first().map(String::as_str), file),
            _ => folded.write_text(file),
        }
    };
    write().map_err(|error| output::unwritable(output, &error))?;
    draft.publish(output)?;
    text::say(&format!("wrote {} to {}", counted(folded.stacks() as u64, "stack"), output.display()));
    for line in &remarks {
        text::say(line);
    }
    Ok(())
}

fn gpu_time(trace: &Trace) -> Folded {
    let mut folded = Folded::default();
    for stack in trace.by_stack(PathStyle::Full) {
        folded.add(&stack.path, stack.cost.gpu_ns);
    }
    folded
}

/// What was not sampled stands under its cause.
fn idle_time(trace: &Trace) -> Folded {
    let mut folded = Folded::default();
    for stack in trace.idle_stacks() {
        let path = if stack.path.is_empty() {
            vec![format!("[{}]", report::explain(&stack.cause)).into()]
        } else {
            stack.path
        };
        folded.add(&path, stack.ns);
    }
    folded
}
