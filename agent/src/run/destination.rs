//! Where the trace goes. The processes write into a folder beside it, so that finishing is a rename, and an earlier
//! trace stays untouched until there is a new one.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;

use gputrace_core::{Clock, Config, Error, Result};
use tempfile::TempDir;

use super::outcome::{Outcome, TraceFile};
use super::output;
use super::parts::Part;
use crate::{OutputPattern, Plan};

impl Plan {
    /// Finds out now, before the program starts, whether the output can be written, and makes the folder.
    pub fn for_output(output: &Path, clock: Clock, config: Config) -> Result<(Self, TempDir)> {
        let unwritable = |cause: io::Error| output::unwritable(output, &cause);
        let pattern = OutputPattern::parse(output, &std::env::current_dir().map_err(unwritable)?)?;
        let beside = pattern.fixed().map_or_else(|| Ok(pattern.folder().into()), output::folder_for);
        let folder = beside.and_then(|beside| output::drafts_in(&beside)).map_err(unwritable)?;
        Ok((Self { folder: folder.path().into(), output: pattern, clock, config }, folder))
    }
}

/// Joins the parts that share an output, unless they hold nothing.
pub fn publish(parts: Vec<Part>, mut failures: Vec<Error>) -> Outcome {
    let mut by_output = BTreeMap::<_, Vec<_>>::new();
    parts.iter().for_each(|part| by_output.entry(&part.output).or_default().push(part));
    by_output.retain(|_, parts| parts.iter().flat_map(|part| &part.last.summary).any(|end| !end.totals.is_empty()));
    let (mut files, here) = (Vec::new(), std::env::current_dir().unwrap_or_default());
    for (output, parts) in by_output {
        match join(parts.iter().map(|part| &*part.path).collect(), output) {
            Ok(bytes) => files.push(TraceFile { path: output.strip_prefix(&here).unwrap_or(output).into(), bytes }),
            Err(error) => {
                failures.push(Error::new(format!("cannot write {}: {error}", output.display()), "Check the disk."))
            }
        }
    }
    Outcome { status: 0, files, processes: parts.into_iter().map(|part| part.last).collect(), failures }
}

/// Returns the size. The largest part is moved, not copied.
fn join(mut parts: Vec<&Path>, output: &Path) -> io::Result<u64> {
    parts.sort_by_key(|part| part.metadata().map_or(0, |metadata| metadata.len()));
    let Some(largest) = parts.pop() else { return Ok(0) };
    let mut joined = OpenOptions::new().append(true).open(largest)?;
    let own_bytes = joined.metadata()?.len();
    let mut publish = || {
        parts.iter().try_for_each(|part| io::copy(&mut File::open(part)?, &mut joined).map(drop))?;
        output.parent().map_or(Ok(()), fs::create_dir_all)?;
        output::publish(largest, output)
    };
    // After a failure every part is as it was, for `recover`.
    publish().inspect_err(|_| _ = joined.set_len(own_bytes))?;
    parts.into_iter().for_each(|part| drop(fs::remove_file(part)));
    Ok(joined.metadata()?.len())
}
