//! What one wave did, before that is matched with its code. Times are shader cycles.

use std::hint::select_unpredictable;

use gputrace_backend_rocprof::thread_trace::WavePlace;

/// No real trace gets here, and sums of such times cannot overflow.
pub const LAST_CYCLE: u64 = 1 << 60;

/// All that a trace says of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    ScalarMemory,
    Scalar,
    VectorMemory,
    Flat,
    Lds,
    Vector,
    BranchTaken,
    BranchNotTaken,
    /// It needs no unit, as a wait does.
    Immediate,
    Message,
    RayTracing,
    /// Not an instruction: the wave was in the trap handler, or its token never came.
    Gap,
}

impl Category {
    pub fn name(self) -> &'static str {
        match self {
            Self::ScalarMemory => "scalar_memory",
            Self::Scalar => "scalar",
            Self::VectorMemory => "vector_memory",
            Self::Flat => "flat",
            Self::Lds => "lds",
            Self::Vector => "vector",
            Self::BranchTaken => "branch_taken",
            Self::BranchNotTaken => "branch_not_taken",
            Self::Immediate => "immediate",
            Self::Message => "message",
            Self::RayTracing => "ray_tracing",
            Self::Gap => "gap",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub category: Category,
    /// When the wave first tried to issue it.
    pub begin: u64,
    pub stall_cycles: u32,
    /// With the stall.
    pub cycles: u32,
}

impl Record {
    pub fn end(&self) -> u64 {
        self.begin + u64::from(self.cycles)
    }

    /// Makes it begin at another time, and end as before.
    pub fn begin_at(&mut self, begin: u64) {
        self.cycles = cycles_between(begin, self.end());
        self.begin = begin;
    }
}

#[inline]
pub fn cycles_between(from: u64, to: u64) -> u32 {
    u32::try_from(select_unpredictable(from < to, to.wrapping_sub(from), 0)).unwrap_or(u32::MAX)
}

/// The wave went on at an address that its code alone does not give.
#[derive(Clone, Copy, Debug)]
pub struct Jump {
    /// The index of the first record there.
    pub record: usize,
    /// It comes in a later token.
    pub address: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Running,
    Preempted,
    Saved,
    /// In the trap handler, whose next jump leads back to the wave's own code.
    Trapped,
}

#[derive(Debug, Default)]
pub struct WaveLog {
    pub place: WavePlace,
    /// Both are `None` if the trace does not have them.
    pub begin: Option<u64>,
    pub end: Option<u64>,
    pub records: Vec<Record>,
    /// In the order of their addresses' tokens. The first is to the entry point, if the trace has the wave's start.
    pub jumps: Vec<Jump>,
    /// How many of them have their address.
    addressed: usize,
    pub mode: Mode,
}

impl WaveLog {
    pub fn clear(&mut self) {
        self.begin = None;
        self.end = None;
        self.records.clear();
        self.jumps.clear();
        self.addressed = 0;
        self.mode = Mode::Running;
    }

    pub fn add_jump(&mut self, record: usize) {
        self.jumps.push(Jump { record, address: None });
    }

    pub fn add_address(&mut self, address: u64) {
        if self.addressed == self.jumps.len() {
            self.add_jump(self.records.len());
        }
        self.jumps[self.addressed].address = Some(address);
        self.addressed += 1;
    }

    /// The jump back takes `cycles`.
    pub fn leave_trap(&mut self, now: u64, cycles: u32) {
        self.mode = Mode::Running;
        self.records.push(Record { category: Category::Gap, begin: now, stall_cycles: 0, cycles });
        // What was still to come was dropped with the handler's own tokens.
        self.addressed = self.jumps.len();
        self.add_jump(self.records.len());
    }
}
