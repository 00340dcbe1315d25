//! Reads a job's files on all cores. A helper takes only files that need no other, and leaves the rest to the reader.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use foldhash::HashMap;
use gputrace_core::{Batch, Result};

use super::reader::{Helped, Reader};
use crate::input::other_cores;

/// Each holds a few files open, and one file's events in memory.
const MAX_HELPERS: usize = 32;

pub fn read_ahead(
    paths: &[&Path],
    progress: &(dyn Fn(u64) + Sync),
    visit: &(dyn Fn(Batch) -> Result<()> + Sync),
) -> HashMap<PathBuf, Helped> {
    let next = AtomicUsize::new(0);
    // The other files are likely to be of the same kind, and each would be read twice.
    let has_met_another_kind = AtomicBool::new(false);
    let help = || {
        let mut done = Vec::new();
        while let Some(&path) = paths.get(next.fetch_add(1, Relaxed)).filter(|_| !has_met_another_kind.load(Relaxed)) {
            match Reader::new(progress, &mut |batch| visit(batch)).help_with(path) {
                Some(helped) => done.push((path.to_owned(), helped)),
                None => has_met_another_kind.store(true, Relaxed),
            }
        }
        done
    };
    let cores = other_cores() + 1;
    thread::scope(|scope| {
        let others =
            (1..cores.min(paths.len()).min(MAX_HELPERS)).map(|_| thread::Builder::new().spawn_scoped(scope, help));
        let others = Vec::from_iter(others.flatten());
        let mut done = help();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done.into_iter().collect()
    })
}
