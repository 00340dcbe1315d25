//! `gputrace export`, and the writing that `merge` and `open` share with it.

mod collectives;
mod draft;
mod otlp;
mod overlay;
mod stacks;
mod suffix;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use gputrace_analysis::{Edit, Editor, Overview, Timing, Verdict};
use gputrace_core::{Batch, Error, Result};
use gputrace_exporters::{ChromeExporter, Export, Exporter, OtlpExporter, ParquetExporter, PerfettoExporter};

use crate::cli::{ExportArgs, Format};
use crate::input::{self, Input};
use crate::text::{self, counted};
use crate::{output, report};
use collectives::GroupCompleter;
use draft::Draft;
use otlp::Endpoint;
use overlay::OverlayBuilder;
pub use suffix::format_of;

/// Perfetto's UI takes a minute to load this many, and soon after runs out of memory.
const SLICES_FOR_PERFETTO: u64 = 5_000_000;

pub struct Written {
    pub slices: u64,
    /// Whether it shows anything that was inferred.
    pub has_overlay: bool,
    verdict: Verdict,
    processes_on_gpus: usize,
}

impl Written {
    pub fn announce(&self, verb: &str, place: &str) {
        text::say(&format!("{verb} {} to {place}", counted(self.slices, "slice")));
        if self.verdict.timing == Timing::Sampled {
            text::say(
                "it is sampled: every launch has its call, but only some have their GPU work, each with its sample_weight",
            );
        }
        if !self.verdict.complete {
            for line in report::verdict_lines(&self.verdict, false) {
                text::say(&line);
            }
        }
    }
}

pub fn run(args: &ExportArgs) -> Result<u8> {
    let format = args.format.or_else(|| args.output.as_deref().map(format_of));
    if args.idle && !matches!(format, Some(Format::Folded | Format::Flamegraph)) {
        let remedy = "Write an .svg file, or give --format folded.";
        return Err(Error::new("--idle is only for a flame graph or folded stacks", remedy));
    }
    match (&args.output, format, &args.endpoint) {
        (Some(output), Some(format), _) => save(args, format, output)?,
        (None, Some(Format::Otlp), _) | (None, None, Some(_)) => send(args)?,
        (None, Some(_), Some(_)) => {
            let remedy = "Leave out --format, or write a file with -o.";
            return Err(Error::new("only OTLP can be sent to an endpoint", remedy));
        }
        _ => return Err(Error::new("the export has nowhere to go", "Give a file with -o.")),
    }
    Ok(0)
}

fn save(args: &ExportArgs, format: Format, output: &Path) -> Result<()> {
    let mut input = Input::find(&args.traces)?;
    if let Format::Folded | Format::Flamegraph = format {
        return stacks::run(&mut input, args, format, output);
    }
    let edit = edit(args, &mut input)?;
    save_timeline(&mut input, edit, format, output)
}

pub fn save_timeline(input: &mut Input, edit: Edit, format: Format, output: &Path) -> Result<()> {
    let written = write(input, edit, format, output)?;
    written.announce("wrote", &output.display().to_string());
    match format {
        Format::Perfetto => suggest_a_cut(written.slices),
        Format::Chrome if written.processes_on_gpus > 1 && !output.is_dir() => {
            text::say(
                "all processes share that file; HolisticTraceAnalysis wants one each, which `--format chrome -o FOLDER/` gives",
            );
        }
        _ => {}
    }
    Ok(())
}

fn send(args: &ExportArgs) -> Result<()> {
    let endpoint = Rc::new(Endpoint::new(args.endpoint.as_deref())?);
    let mut input = Input::find(&args.traces)?;
    let edit = edit(args, &mut input)?;
    let sender = endpoint.clone();
    let exporter = OtlpExporter::new(Box::new(move |request| sender.send(request)));
    let failed = |error: &io::Error| match error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) {
        Some(explained) => explained.clone(),
        None => Error::new(format!("cannot send to {}: {error}", endpoint.place()), "Try again."),
    };
    export_batches(&mut input, edit, exporter.into(), &failed)?.announce("sent", &endpoint.place());
    endpoint.finish()
}

fn edit(args: &ExportArgs, input: &mut Input) -> Result<Edit> {
    if args.cut.is_whole() { Ok(Edit::default()) } else { input::cut(args.cut, &input.overview()?.0) }
}

pub fn suggest_a_cut(slices: u64) {
    if slices > SLICES_FOR_PERFETTO {
        text::say(&format!(
            "Perfetto is slow above {} and this trace has {}. Cut it: gputrace export TRACE --from 10s --to 12s -o cut.pftrace",
            counted(SLICES_FOR_PERFETTO, "slice"),
            text::count(slices)
        ));
    }
}

/// For the formats that hold a timeline.
pub fn write(input: &mut Input, edit: Edit, format: Format, output: &Path) -> Result<Written> {
    let failed = |error: &io::Error| output::unwritable(output, error);
    let is_folder = format == Format::Parquet || (format == Format::Chrome && output::names_a_folder(output));
    let draft = Draft::new(input, output, is_folder)?;
    let exporter = match format {
        Format::Perfetto => PerfettoExporter::create(draft.path()).map(Exporter::from),
        Format::Chrome if is_folder => Ok(ChromeExporter::folder(draft.path()).into()),
        Format::Chrome => Ok(ChromeExporter::file(draft.path()).into()),
        Format::Otlp => OtlpExporter::create(draft.path()).map(Exporter::from),
        Format::Parquet => ParquetExporter::create(draft.path()).map(Exporter::from),
        Format::Folded | Format::Flamegraph => Err(ErrorKind::Unsupported.into()),
    };
    let exporter = exporter.map_err(|error| failed(&error))?;
    let written = export_batches(input, edit, exporter, &failed)?;
    draft.publish(output)?;
    Ok(written)
}

fn export_batches(
    input: &mut Input,
    edit: Edit,
    mut exporter: Exporter,
    failed: &dyn Fn(&io::Error) -> Error,
) -> Result<Written> {
    let mut editor = Editor::new(edit);
    let mut groups = GroupCompleter::new(input);
    let mut overview = Overview::default();
    let mut overlay = OverlayBuilder::default();
    let mut slices = 0;
    let mut note = |batch: &Batch, exporter: &Exporter| {
        slices += batch.slices.len() as u64;
        match exporter {
            Exporter::ParquetExporter(_) => overview.add(batch),
            Exporter::PerfettoExporter(_) => overlay.add(batch),
            _ => {}
        }
    };
    let remarks = input.read("writing", &mut |mut batch| {
        groups.complete(&mut batch)?;
        let Some(batch) = editor.edit(batch) else { return Ok(()) };
        note(&batch, &exporter);
        exporter.write(&batch).map_err(|error| failed(&error))
    })?;
    let (verdict, last_batches) = editor.finish(&remarks.gaps);
    for batch in &last_batches {
        note(batch, &exporter);
    }
    let ending = match &mut exporter {
        Exporter::PerfettoExporter(exporter) => overlay.finish(&last_batches, exporter),
        other => last_batches.iter().try_for_each(|batch| other.write(batch)).map(|()| false),
    };
    let has_overlay = ending.map_err(|error| failed(&error))?;
    if let Exporter::ParquetExporter(exporter) = &mut exporter {
        collectives::write_table(overview, exporter).map_err(|error| failed(&error))?;
    }
    exporter.finish().map_err(|error| failed(&error))?;
    let summaries = last_batches.iter().filter_map(|batch| batch.summary.as_ref());
    let processes_on_gpus = summaries.filter(|summary| summary.totals.has_gpu_work()).count();
    Ok(Written { slices, has_overlay, verdict, processes_on_gpus })
}
