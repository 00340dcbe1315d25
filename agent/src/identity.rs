//! Who the traced process, its threads and its streams are.

use foldhash::HashMap;
use gputrace_core::{Clock, Owner, Process, ProcessKey, Slice, Text, to_text};

/// torchrun's first, because it often runs inside one of the others.
const RANK_VARIABLES: [&str; 6] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
const DEVICE_VARIABLES: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
const MAX_REMEMBERED: usize = 1 << 14;

pub fn this_process(clock: Clock) -> Process {
    let variable = |name: &&str| std::env::var(name).ok();
    let line = |path| first_line(path).map(|line| line.to_string()).unwrap_or_default();
    Process {
        key: ProcessKey::random(),
        pid: std::process::id(),
        name: line("/proc/self/comm"),
        host: line("/proc/sys/kernel/hostname"),
        rank: RANK_VARIABLES.iter().filter_map(variable).find_map(|rank| rank.parse().ok()),
        visible_devices: DEVICE_VARIABLES.iter().find_map(variable),
        clock,
        ..Process::default()
    }
}

fn first_line(path: &str) -> Option<Text> {
    std::fs::read(path).ok().map(|bytes| to_text(bytes.trim_ascii_end()))
}

/// The names of threads and streams: the program's own where it gave one, otherwise the system's.
#[derive(Default)]
pub struct Directory {
    given: HashMap<Owner, Text>,
    from_system: HashMap<Owner, Option<Text>>,
}

impl Directory {
    /// The names that a batch has to state.
    pub fn names_for(&mut self, pid: u32, slices: &[Slice], renamed: Vec<(Owner, Text)>) -> Vec<(Owner, Text)> {
        if self.given.len() > MAX_REMEMBERED {
            self.given.clear();
        }
        if self.from_system.len() > MAX_REMEMBERED {
            self.from_system.clear();
        }
        let mut owners = Owner::all_in(slices);
        owners.extend(renamed.iter().map(|(owner, _)| *owner));
        self.given.extend(renamed);
        owners.into_iter().filter_map(|owner| Some((owner, self.name(pid, owner)?))).collect()
    }

    fn name(&mut self, pid: u32, owner: Owner) -> Option<Text> {
        match (self.given.get(&owner), owner) {
            (Some(name), _) => Some(name.clone()),
            (None, Owner::Thread(thread)) => {
                let from_system = || first_line(&format!("/proc/{pid}/task/{}/comm", thread.0));
                self.from_system.entry(owner).or_insert_with(from_system).clone()
            }
            (None, Owner::Stream(_)) => None,
        }
    }
}
