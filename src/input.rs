//! Reads the traces that a command names, with a progress bar for whoever is watching.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gputrace_analysis::{Edit, Editor, Overview, Trace, TraceBuilder};
use gputrace_core::{Batch, Error, Result};
use gputrace_importers::{Remarks, TraceFiles};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::cli::CutArgs;
use crate::text::{self, duration};

const QUIET_FOR: Duration = Duration::from_millis(300);
const RELEASE_EVERY: Duration = Duration::from_millis(250);
const SKIPPED_SHOWN: usize = 20;

pub struct Input {
    files: TraceFiles,
    has_been_read: bool,
}

impl Input {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        Ok(Self { files: TraceFiles::find(paths)?, has_been_read: false })
    }

    /// For another pass beside this one, unless a pipe is among the files.
    pub fn again(&self) -> Option<Self> {
        self.pipe().is_none().then(|| Self { files: self.files.clone(), has_been_read: true })
    }

    fn pipe(&self) -> Option<&Path> {
        self.files.paths().find(|path| path.exists() && !path.is_file())
    }

    pub fn files(&self) -> &TraceFiles {
        &self.files
    }

    pub fn read(&mut self, doing: &'static str, visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<Remarks> {
        self.with_progress(doing, |files, progress| files.read(progress, visit))
    }

    fn with_progress(
        &mut self,
        doing: &'static str,
        read: impl FnOnce(&TraceFiles, &(dyn Fn(u64) + Sync)) -> Result<Remarks>,
    ) -> Result<Remarks> {
        let size = self.files.paths().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta:>4}");
        let bar = ProgressBar::with_draw_target(Some(size), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or(ProgressStyle::default_bar()))
            .with_message(doing)
            .with_finish(ProgressFinish::AndClear);
        let began = Instant::now();
        let is_watched = std::io::stderr().is_terminal() && size > 0;
        let progress = |bytes| {
            if is_watched && bar.is_hidden() && began.elapsed() > QUIET_FOR {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            bar.inc(bytes);
        };
        let remarks = read(&self.files, &progress)?;
        drop(bar);
        if !self.has_been_read {
            say_what_was_skipped(&remarks.skipped);
        }
        self.has_been_read = true;
        Ok(remarks)
    }

    /// A pass of its own, which a pipe does not allow.
    pub fn overview(&mut self) -> Result<(Overview, Remarks)> {
        if let Some(pipe) = self.pipe() {
            return Err(Error::new(
                format!("{} would have to be read twice", pipe.display()),
                "Save it to a file first.",
            ));
        }
        let mut overview = Overview::default();
        let remarks = self.read("surveying", &mut |batch| {
            overview.add(&batch);
            Ok(())
        })?;
        Ok((overview, remarks))
    }

    pub fn trace(&mut self, cut_args: CutArgs, step: Option<&str>) -> Result<Trace> {
        self.build(TraceBuilder::default(), cut_args, step)
    }

    /// With no temporary file, a large job stays in memory.
    pub fn trace_for_report(&mut self, cut_args: CutArgs, step: Option<&str>) -> Result<Trace> {
        let builder = tempfile::tempfile().map(|scratch| TraceBuilder::for_report(step, scratch));
        self.build(builder.unwrap_or_default(), cut_args, step)
    }

    fn build(&mut self, builder: TraceBuilder, cut_args: CutArgs, step: Option<&str>) -> Result<Trace> {
        let trace = if cut_args.is_whole() {
            self.whole_trace(builder, step)?
        } else {
            self.cut_trace(builder, cut_args, step)?
        };
        gputrace_process::release_freed_memory();
        match step {
            Some(step) if !trace.has_steps() => Err(Error::new(
                format!("no range called {step:?} launched GPU work"),
                "See the names with `gputrace report --by range`.",
            )),
            _ => Ok(trace),
        }
    }

    fn whole_trace(&mut self, builder: TraceBuilder, step: Option<&str>) -> Result<Trace> {
        let released_at = Mutex::new(Instant::now());
        let add = |batch: Batch| {
            builder.add(&batch);
            // An importer frees its records as it gives them, on another thread than the one that needs the room.
            if let Ok(mut at) = released_at.try_lock()
                && at.elapsed() > RELEASE_EVERY
            {
                gputrace_process::release_freed_memory();
                *at = Instant::now();
            }
            Ok(())
        };
        let remarks = self.with_progress("reading", |files, progress| files.read_on_all_cores(progress, &add))?;
        Ok(builder.finish(&remarks.gaps, step))
    }

    fn cut_trace(&mut self, builder: TraceBuilder, cut_args: CutArgs, step: Option<&str>) -> Result<Trace> {
        let (overview, _) = self.overview()?;
        let mut editor = Editor::new(cut(cut_args, &overview)?);
        let remarks = self.read("reading", &mut |batch| {
            if let Some(kept) = editor.edit(batch) {
                builder.add(&kept);
            }
            Ok(())
        })?;
        let (_, last_batches) = editor.finish(&[]);
        for batch in &last_batches {
            builder.add(batch);
        }
        let mut trace = builder.finish(&remarks.gaps, step);
        // Times count from the start of the whole trace, as --from and --to do.
        if let Some((began, _)) = overview.extent {
            trace.began = began;
        }
        Ok(trace)
    }
}

fn say_what_was_skipped(skipped: &[String]) {
    for why in skipped.iter().take(SKIPPED_SHOWN) {
        text::say(&format!("skipped: {why}"));
    }
    if skipped.len() > SKIPPED_SHOWN {
        text::say(&format!("skipped: {}", text::counted((skipped.len() - SKIPPED_SHOWN) as u64, "more file")));
    }
}

pub fn cut(cut_args: CutArgs, overview: &Overview) -> Result<Edit> {
    let (began, ended) = overview.extent.unwrap_or_default();
    let from_ns = cut_args.from.unwrap_or(0);
    let to_ns = cut_args.to.unwrap_or(u64::MAX);
    if from_ns >= to_ns || from_ns > ended.since(began) {
        let remedy = format!("Times count from the trace's start, and it lasts {}.", duration(ended.since(began)));
        return Err(Error::new("nothing lies between --from and --to", remedy));
    }
    Ok(Edit { cut: Some((began.plus(from_ns), began.plus(to_ns).min(ended.plus(1)))), ..Edit::default() })
}
