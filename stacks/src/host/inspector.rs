//! One look at a thread that goes on running meanwhile.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use gputrace_core::{Clock, Error, HostSample, Result, Stack, ThreadId, ThreadState, Timestamp};

use super::perf;
use super::scheduler::{self, Scheduling};
use super::stack_reader::StackReader;
use crate::memory::{Checked, Memory};
use crate::native::NativeFrame;
use crate::python::{OtherThreads, PythonFrame};

const STACK_BYTES: usize = 64 << 10;
/// A running thread's native stack costs it an interrupt, so one is taken at most once in this many periods.
const PERIODS_BETWEEN_INTERRUPTS: u64 = 8;
/// Python's frames say enough, unless they have stood still for this many samples.
const SAMPLES_IN_NATIVE_CODE: u32 = 8;
/// A Python program's native threads, such as autograd's, wake in every step, and run for a moment before they launch.
const SAMPLES_IN_HELPER_THREAD: u32 = 1;
/// If the sampler itself comes this late, the whole process had no processor.
const LATE_NS: u64 = 20_000_000;
const TIME_TO_RESUME: Duration = Duration::from_micros(100);
const KEEP_SILENT: &str = "To be rid of this message, give --host-samples off.";

pub struct Inspector {
    memory: Checked,
    stacks: StackReader,
    /// How often `stacks` has been made anew. Frames from before mean nothing to it.
    generation: u32,
    clock: Clock,
    period_ns: u64,
    sees_calls: bool,
    /// `None` where the system does not allow it.
    next_interrupt: Option<Timestamp>,
    /// Those of the system. They are told once there has been a sample that they spoil.
    limits: Vec<Error>,
    has_looked: bool,
}

pub struct Subject {
    pub thread: ThreadId,
    /// `None` for the main thread, if it has launched nothing.
    pub pthread: Option<usize>,
    python_state: Option<usize>,
    last: Option<Look>,
}

#[derive(Default)]
struct Look {
    generation: u32,
    at: Timestamp,
    cpu_ns: u64,
    is_runnable: bool,
    python: Vec<PythonFrame>,
    native: Vec<NativeFrame>,
    /// How many looks before this one had the same Python frames.
    repeats: u32,
    /// Set if it holds for as long as the thread does not run.
    lasting: Option<HostSample>,
}

impl Subject {
    pub fn new(thread: ThreadId) -> Self {
        Self { thread, pthread: None, python_state: None, last: None }
    }

    pub fn forget_last_look(&mut self) {
        self.last = None;
    }
}

impl Inspector {
    pub fn new(clock: Clock, period_ns: u64) -> Result<Self> {
        let this_thread = ThreadId::current();
        let refused = |what: &str, error| {
            let problem = format!("the host is not sampled, because {what} failed: {error}");
            Error::new(problem, format!("Allow it in the container's seccomp profile. {KEEP_SILENT}"))
        };
        let memory = Checked::new().map_err(|error| refused("process_vm_readv", error))?;
        scheduler::cpu_ns(this_thread).ok_or_else(|| refused("clock_gettime", std::io::Error::last_os_error()))?;
        let mut limits = Vec::new();
        let calls = scheduler::in_detail(this_thread);
        if let Err(error) = &calls {
            let problem = format!(
                "samples of the host lack native frames, and do not tell the GIL or I/O from other waits, because \
                 /proc/self/task/*/syscall cannot be read: {error}"
            );
            limits.push(Error::new(problem, format!("That is so under gVisor. {KEEP_SILENT}")));
        }
        Ok(Self {
            memory,
            stacks: StackReader::new(),
            generation: 0,
            clock,
            period_ns,
            sees_calls: calls.is_ok(),
            next_interrupt: if perf::is_safe_to_try() { Some(Timestamp(0)) } else { None },
            limits,
            has_looked: false,
        })
    }

    pub fn has_python(&self) -> bool {
        self.stacks.has_python()
    }

    pub fn take_problems(&mut self) -> Vec<Error> {
        if !std::mem::take(&mut self.has_looked) {
            return Vec::new();
        }
        let mut problems = std::mem::take(&mut self.limits);
        problems.extend(self.stacks.problems(&self.memory));
        problems
    }

    /// `cpu_ns` is the thread's, of just now. `None` if the thread moved on before it had been read.
    pub fn look(&mut self, subject: &mut Subject, cpu_ns: u64, is_away: &dyn Fn() -> bool) -> Option<HostSample> {
        if self.stacks.is_nearly_full() {
            self.stacks = StackReader::new();
            self.generation += 1;
        }
        self.memory.forget();
        let thread = subject.thread;
        let scheduling = if self.sees_calls { scheduler::in_detail(thread) } else { scheduler::in_brief(thread) }.ok();
        let is_runnable = matches!(scheduling, Some(Scheduling::Runnable));
        let mut look =
            Look { generation: self.generation, at: self.clock.now(), cpu_ns, is_runnable, ..Look::default() };
        let last = subject.last.take().filter(|last| last.generation == self.generation);
        if matches!(scheduling, Some(Scheduling::Blocked { .. }))
            && let Some(sample) =
                last.as_ref().filter(|last| last.cpu_ns == cpu_ns).and_then(|last| last.lasting.clone())
        {
            subject.last = last;
            return is_away().then_some(sample);
        }
        let (state, holder) = match scheduling {
            Some(blocked @ Scheduling::Blocked { .. }) => self.look_at_blocked(subject, blocked, &mut look, last)?,
            _ => (self.look_at_running(subject, &mut look, last.as_ref()).unwrap_or(ThreadState::Unknown), Vec::new()),
        };
        if !is_away() {
            return None;
        }
        if is_runnable && state == ThreadState::Running {
            self.add_running_frames(subject, &mut look, is_away);
        }
        self.has_looked = true;
        let stack = self.stacks.stack(&look.python, &look.native);
        let sample = self.sample(state, stack, &holder);
        // A wait for the GIL or a collection changes with what other threads do.
        if self.sees_calls && matches!(state, ThreadState::Waiting | ThreadState::Sleeping | ThreadState::Io) {
            look.lasting = Some(sample.clone());
        }
        subject.last = Some(look);
        Some(sample)
    }

    fn sample(&mut self, state: ThreadState, stack: Option<Arc<Stack>>, holder: &[PythonFrame]) -> HostSample {
        let held = self.stacks.stack(holder, &[]);
        let holder = held.as_ref().and_then(|stack| Some(stack.own_frames().next_back()?.function.clone()));
        HostSample { state, stack, holder, holder_line: held.and_then(|stack| stack.line()) }
    }

    /// Also returns the frames of the thread that holds the GIL, if this one waits for it.
    fn look_at_blocked(
        &self,
        subject: &mut Subject,
        blocked: Scheduling,
        look: &mut Look,
        last: Option<Look>,
    ) -> Option<(ThreadState, Vec<PythonFrame>)> {
        let Scheduling::Blocked { state, futex, registers } = blocked else { return None };
        let python = self.stacks.python(&self.memory);
        // Only a real kernel counts a thread's time finely enough to show that it has not run.
        match last.filter(|last| self.sees_calls && !last.is_runnable && last.cpu_ns == look.cpu_ns) {
            Some(last) => {
                look.python = last.python;
                look.native = last.native;
            }
            None => {
                look.python = python.as_ref().and_then(|python| subject.python_frames(python)).unwrap_or_default().0;
                let stack = registers.map(|registers| (registers, self.memory.bytes(registers.sp, STACK_BYTES)));
                if scheduler::cpu_ns(subject.thread) != Some(look.cpu_ns) {
                    return None;
                }
                if let Some((registers, stack)) = stack {
                    look.native = self.stacks.native_frames(registers, &stack);
                }
            }
        }
        let (Some(python), Some(futex)) = (python, futex) else { return Some((state, Vec::new())) };
        let is_gil = python.is_gil(futex);
        if python.is_collecting() && (is_gil || subject.python_state.is_some_and(|own| python.is_suspended(own))) {
            return Some((ThreadState::Collecting, Vec::new()));
        }
        if !is_gil {
            return Some((state, Vec::new()));
        }
        let holder = python.gil_holder().filter(|&holder| Some(holder) != subject.python_state);
        Some((ThreadState::WaitingForGil, holder.map(|holder| python.frames(holder).0).unwrap_or_default()))
    }

    /// `None` if the system does not say whether it runs.
    fn look_at_running(&self, subject: &mut Subject, look: &mut Look, last: Option<&Look>) -> Option<ThreadState> {
        if let Some(python) = self.stacks.python(&self.memory) {
            let was_collecting = python.is_collecting();
            let (frames, stands_still) = subject.python_frames(&python).unwrap_or_default();
            look.python = frames;
            // A finaliser may hand the GIL to a thread that collects nothing, but that one's frames move.
            let runs_python = subject.python_state.is_some_and(|own| python.is_attached(own));
            if was_collecting && stands_still && runs_python && python.is_collecting() {
                return Some(ThreadState::Collecting);
            }
        }
        if !look.is_runnable {
            return None;
        }
        let last = last.filter(|last| last.is_runnable);
        if let Some(last) = last.filter(|last| last.python == look.python) {
            look.repeats = last.repeats + 1;
            look.native.clone_from(&last.native);
        }
        let lacks_processor = self.sees_calls && lacks_processor(subject.thread, last, look);
        Some(if lacks_processor { ThreadState::WaitingForCpu } else { ThreadState::Running })
    }

    fn add_running_frames(&mut self, subject: &mut Subject, look: &mut Look, is_away: &dyn Fn() -> bool) {
        let samples_needed = match look.python.is_empty() {
            true if self.has_python() => SAMPLES_IN_HELPER_THREAD,
            true => 0,
            false => SAMPLES_IN_NATIVE_CODE,
        };
        if look.repeats < samples_needed || self.next_interrupt.is_none_or(|next| look.at < next) {
            return;
        }
        let snapshot = perf::snapshot(subject.thread);
        self.next_interrupt = match &snapshot {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => None,
            _ => Some(self.clock.now().plus(PERIODS_BETWEEN_INTERRUPTS * self.period_ns)),
        };
        let Ok(Some((registers, stack))) = snapshot else { return };
        self.memory.forget();
        let python = self.stacks.python(&self.memory).and_then(|python| subject.python_frames(&python));
        if is_away() && python.unwrap_or_default().0 == look.python {
            look.native = self.stacks.native_frames(registers, &stack);
        }
    }
}

/// That it stands still now is not enough: the sampler may have taken its processor for this very look.
fn lacks_processor(thread: ThreadId, last: Option<&Look>, look: &Look) -> bool {
    let stands_still = || scheduler::cpu_ns(thread) == Some(look.cpu_ns);
    let Some(last) = last else {
        if stands_still() {
            std::thread::sleep(TIME_TO_RESUME);
        }
        return stands_still();
    };
    let passed_ns = look.at.since(last.at);
    let was_throttled = passed_ns > LATE_NS && look.repeats > 0;
    look.cpu_ns.saturating_sub(last.cpu_ns) < passed_ns / 2 && (was_throttled || stands_still())
}

impl Subject {
    /// See [`OtherThreads::frames`].
    fn python_frames(&mut self, python: &OtherThreads<'_>) -> Option<(Vec<PythonFrame>, bool)> {
        self.python_state = python.state_of(self.pthread, self.python_state);
        Some(python.frames(self.python_state?))
    }
}
