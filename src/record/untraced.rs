//! Looks among the program's descendants for those that use a GPU without the agent, as after `env -i`.
//!
//! Such a process tells us nothing, so it is seen from outside, or not at all if it lives only between two looks.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use gputrace_core::{Config, Error, Notice};
use gputrace_run_folder::Keeper;

/// What a process has mapped once it has started a GPU. Tools that only ask about one, as nvidia-smi does, have none.
const GPU_MAPPINGS: [&str; 3] = ["/dev/nvidia-uvm", "/dev/kfd", gputrace_backend_mock::injection::DEVICE_NAME];
const AGENT_MAPPING: &str = "libgputrace";
const PRELOAD_MAPPING: &str = "libgputrace-preload";
/// Looking takes at most one part in this many of a processor, beyond a first allowance.
const TIME_SHARE: u32 = 100;
const TIME_SHARE_WHILE_WATCHING: u32 = 1000;
const FIRST_ALLOWANCE: Duration = Duration::from_millis(200);

pub struct UntracedSearch {
    is_watching: bool,
    began: Instant,
    /// Processor time, so that a busy machine gets no fewer looks.
    spent: Duration,
    /// Every process of the last look, and whether it descends from the program.
    descends: HashMap<u32, bool>,
    /// The descendants that need no further look until they run another program.
    settled: HashMap<u32, ProgramStart>,
    /// They are reported at the next look, because ROCm opens the GPU just before it loads the agent.
    suspects: Vec<(u32, Notice)>,
    /// Those that were last seen starting CUDA, which may yet load the agent. A short program is never seen later.
    starting: HashMap<u32, Notice>,
}

/// Where its stack begins, which changes with each `exec`.
type ProgramStart = u64;

struct Stat {
    name: String,
    parent: u32,
    program_start: ProgramStart,
}

impl UntracedSearch {
    pub fn new(config: &Config) -> Self {
        Self {
            is_watching: config.sampling.is_some(),
            began: Instant::now(),
            spent: Duration::ZERO,
            descends: HashMap::new(),
            settled: HashMap::new(),
            suspects: Vec::new(),
            starting: HashMap::new(),
        }
    }

    pub fn look_if_due(&mut self, program: u32, keeper: &Keeper) {
        let share = if self.is_watching { TIME_SHARE_WHILE_WATCHING } else { TIME_SHARE };
        if self.spent > FIRST_ALLOWANCE + self.began.elapsed() / share {
            return;
        }
        let before = processor_time();
        self.report(keeper);
        for pid in self.descendants(program) {
            self.inspect(pid, keeper);
        }
        self.suspects.extend(self.starting.extract_if(|pid, _| !self.descends.contains_key(pid)));
        self.spent += processor_time().saturating_sub(before);
    }

    /// For when the program has ended.
    pub fn finish(&mut self, keeper: &Keeper) {
        self.suspects.extend(self.starting.drain());
        self.report(keeper);
    }

    fn report(&mut self, keeper: &Keeper) {
        for (pid, gap) in self.suspects.drain(..) {
            if !keeper.traces(pid) {
                keeper.add_gap(gap);
            }
        }
    }

    /// Only a new process's parent is read, so one that has since been orphaned still counts.
    fn descendants(&mut self, program: u32) -> Vec<u32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids: HashSet<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        self.descends.insert(program, true);
        let mut parents = HashMap::new();
        for &pid in pids.iter().filter(|pid| !self.descends.contains_key(pid)) {
            parents.insert(pid, stat(pid).map_or(0, |stat| stat.parent));
        }
        for &pid in parents.keys() {
            let mut ancestors =
                std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len() + 1);
            let descends = ancestors.find_map(|ancestor| self.descends.get(&ancestor).copied());
            self.descends.insert(pid, descends.unwrap_or(false));
        }
        self.descends.retain(|pid, _| pids.contains(pid));
        self.settled.retain(|pid, _| pids.contains(pid));
        self.descends.iter().filter(|(_, descends)| **descends).map(|(&pid, _)| pid).collect()
    }

    fn inspect(&mut self, pid: u32, keeper: &Keeper) {
        let Some(Stat { name, program_start, .. }) = stat(pid) else { return };
        if self.settled.get(&pid) == Some(&program_start) {
            return;
        }
        let suspicion = match fs::read(format!("/proc/{pid}/maps")) {
            Ok(maps) => {
                let maps = String::from_utf8_lossy(&maps);
                let needs_the_preload = self.is_watching && cfg!(feature = "cuda") && maps.contains("/libcuda.so");
                if needs_the_preload && maps.contains(AGENT_MAPPING) && !maps.contains(PRELOAD_MAPPING) {
                    // NVTX has loaded the agent, so it counts as traced.
                    keeper.add_gap(lacks_the_preload(pid, &name));
                    None
                } else if maps.contains(AGENT_MAPPING) {
                    None
                } else if GPU_MAPPINGS.iter().any(|mapping| maps.contains(mapping)) {
                    Some(used_a_gpu(pid, &name))
                } else {
                    if is_starting_cuda(&maps) {
                        self.starting.insert(pid, used_a_gpu(pid, &name));
                    }
                    return;
                }
            }
            Err(_) if is_another_users(pid) => Some(out_of_sight(&name)),
            Err(_) => return,
        };
        self.settled.insert(pid, program_start);
        self.starting.remove(&pid);
        if let Some(gap) = suspicion {
            self.suspects.push((pid, gap));
        }
    }
}

/// It has the driver and a GPU's own device. nvidia-smi has only /dev/nvidiactl.
fn is_starting_cuda(maps: &str) -> bool {
    let has_a_gpu = maps.split("/dev/nvidia").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    has_a_gpu && maps.contains("/libcuda.so")
}

fn processor_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn stat(pid: u32) -> Option<Stat> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let line = String::from_utf8_lossy(&line);
    let (name, fields) = line.split_once('(')?.1.rsplit_once(") ")?;
    let field = |index: usize| fields.split(' ').nth(index);
    Some(Stat { name: name.into(), parent: field(1)?.parse().ok()?, program_start: field(25)?.parse().ok()? })
}

fn is_another_users(pid: u32) -> bool {
    fs::metadata(format!("/proc/{pid}")).is_ok_and(|process| process.uid() != rustix::process::geteuid().as_raw())
}

fn used_a_gpu(pid: u32, name: &str) -> Notice {
    Notice::failure(Error::new(
        format!("process {pid} ({name}) used a GPU and is not in the trace, because it never loaded gputrace"),
        "Let it inherit the whole environment, or put gputrace directly in front of it.",
    ))
}

fn lacks_the_preload(pid: u32, name: &str) -> Notice {
    Notice::failure(Error::new(
        format!("the CUDA calls of process {pid} ({name}) are not in the trace, because its LD_PRELOAD was replaced"),
        "Have whatever starts it add to LD_PRELOAD, or put gputrace directly in front of it.",
    ))
}

fn out_of_sight(name: &str) -> Notice {
    Notice::warning(Error::new(
        format!("{name} ran as another user, so any GPU work of its own is not in the trace"),
        "If it has some, run gputrace as that user.",
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_driver_with_a_gpus_device_is_cuda_starting() {
        let maps = [
            "/usr/lib/libcuda.so.580\n/dev/nvidiactl\n/dev/nvidia0\n",
            "/usr/lib/libcuda.so.580\n/dev/nvidiactl\n",
            "/usr/lib/libvulkan.so.1\n/dev/nvidia0\n",
        ];
        assert_eq!(maps.map(super::is_starting_cuda), [true, false, false]);
    }
}
