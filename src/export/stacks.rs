//! The formats that hold totals by stack, and no timeline.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use gputrace_analysis::{PathStyle, Timing};
use gputrace_core::{Error, Result};
use gputrace_exporters::Folded;

use super::draft::Draft;
use crate::cli::{CutArgs, Format};
use crate::input::Input;
use crate::text::{self, counted};
use crate::{output, report};

pub fn run(input: &mut Input, cut: CutArgs, format: Format, output: &Path) -> Result<()> {
    let draft = Draft::new(input, output, false)?;
    let trace = input.trace(cut, None)?;
    let stacks = trace.by_stack(PathStyle::Full);
    if stacks.iter().all(|stack| stack.cost.gpu_ns == 0) {
        return Err(Error::new("there is no GPU time to export", "See what the trace holds with `gputrace report`."));
    }
    let mut folded = Folded::default();
    for stack in &stacks {
        folded.add(&stack.path, stack.cost.gpu_ns);
    }
    let mut remarks = if trace.verdict.complete { Vec::new() } else { report::verdict_lines(&trace.verdict, false) };
    if trace.verdict.timing == Timing::Sampled {
        remarks.push("the times are estimated from samples".into());
    }
    let write = || -> io::Result<()> {
        let file = BufWriter::new(File::create(draft.path())?);
        match format {
            Format::Flamegraph => folded.write_svg(remarks.first().map(String::as_str), file),
            _ => folded.write_text(file),
        }
    };
    write().map_err(|error| output::unwritable(output, &error))?;
    draft.publish(output)?;
    text::say(&format!("wrote {} to {}", counted(stacks.len() as u64, "stack"), output.display()));
    for line in &remarks {
        text::say(line);
    }
    Ok(())
}
