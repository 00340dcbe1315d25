//! The work of finishing a trace that grows with its size. It is done as the program runs, and so delays no exit.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use gputrace_core::ProcessKey;
use gputrace_importers::PerfettoReader;
use gputrace_process::writeback;

use crate::plan::{PartInfo, Plan};

/// For each part, where a segment begins that has only sound ones before it.
#[derive(Clone, Default)]
pub struct HeadStart(BTreeMap<ProcessKey, u64>);

impl HeadStart {
    pub fn of(&self, key: ProcessKey) -> u64 {
        self.0.get(&key).copied().unwrap_or(0)
    }

    /// With what has been written since. A ring's part is copied at the end, and gets none.
    pub fn further(&self, plan: &Plan) -> Self {
        let parts = if plan.config.ring.is_none() { plan.parts() } else { Vec::new() };
        Self(parts.iter().filter_map(|info| Some((info.process.key, self.walk(plan, info)?))).collect())
    }

    fn walk(&self, plan: &Plan, info: &PartInfo) -> Option<u64> {
        let from = self.of(info.process.key);
        let file = File::open(plan.part_path(info.process.key)).ok()?;
        let last = PerfettoReader::new(&file, String::new()).starting_at(from).skip_to_last_segment().ok()?;
        // Some file systems write a file out as it replaces another, and the renaming waits for that.
        if Path::new(&info.output).is_file() {
            writeback::start(&file, from..last);
        }
        Some(last)
    }
}
