//! Walks a wave's code in step with its log. Every record must suit the instruction that it meets, and a wave must end
//! at an `s_endpgm`. So the wrong code shows as a misfit, and not as wrong times.

use gputrace_backend_rocprof::thread_trace::{Generation, Header};

use crate::code::isa::Kind;
use crate::code::program::{InstructionId, Program, Shortcut};
use crate::timing::gfx9::TURN_CYCLES;
use crate::timing::log::{Category, Record, WaveLog, cycles_between};

/// More instructions in a row that leave no token are no real code.
const LONGEST_SILENCE: usize = 64;
/// How far to look for the records that show whether an `s_barrier_wait` left a token.
const LOOKAHEAD_RECORDS: usize = 1024;
const LOOKAHEAD_CHANGES: usize = 3;

/// One execution of an instruction. Times are shader cycles.
#[derive(Clone, Copy, Debug)]
pub struct Executed {
    /// An index into the profile's instructions.
    pub instruction: usize,
    pub category: Category,
    pub begin: u64,
    pub stall_cycles: u32,
    pub cycles: u32,
    /// Before it began.
    pub idle_cycles: u32,
}

impl Executed {
    #[inline]
    fn new(instruction: usize, record: &Record, free_from: u64) -> Self {
        let Record { category, begin, stall_cycles, cycles } = *record;
        Self { instruction, category, begin, stall_cycles, cycles, idle_cycles: cycles_between(free_from, begin) }
    }
}

/// A record's index, and the instruction at which the wave then was.
pub type Landmark = (usize, InstructionId);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Followed {
    Wholly,
    /// For some records the wave's address was not known.
    Partly,
}

/// The instruction at which the code and the log part.
pub struct Misfit(pub InstructionId);

/// From gfx11 on `s_endpgm` leaves no token, and is given the time up to the wave's end.
pub fn add_end_record(header: Header, log: &mut WaveLog) {
    if header.generation != Generation::Gfx9
        && let (Some(end), Some(last)) = (log.end, log.records.last())
        && last.end() < end
    {
        let begin = last.end();
        log.records.push(Record {
            category: Category::Message,
            begin,
            stall_cycles: 0,
            cycles: cycles_between(begin, end),
        });
    }
}

/// Replaces what is in `executed`.
pub fn follow(
    header: Header,
    program: &mut Program,
    log: &WaveLog,
    landmarks: &[Landmark],
    executed: &mut Vec<Executed>,
) -> Result<Followed, Misfit> {
    executed.clear();
    let mut walk = Walk {
        program,
        records: &log.records,
        executed,
        is_gfx9: header.generation == Generation::Gfx9,
        omits_barrier_waits: header.omits_barrier_waits(),
        next_record: 0,
        free_from: log.begin.unwrap_or(log.records[0].begin),
        early_immediates: 0,
    };
    let mut landmarks = landmarks.iter().peekable();
    let mut followed = Followed::Wholly;
    let mut at = None;
    while let Some(record) = walk.take_record() {
        while let Some(&(_, id)) = landmarks.next_if(|(index, _)| *index < walk.next_record) {
            at = Some(id);
        }
        match at {
            _ if record.category == Category::Gap => {
                walk.free_from = record.end();
                at = None;
            }
            Some(id) => at = walk.step(id, record)?,
            None => followed = Followed::Partly,
        }
        let next_landmark = landmarks.peek().map_or(usize::MAX, |(index, _)| *index);
        at = at.map(|id| walk.take_shortcuts(id, next_landmark));
    }
    if let (Some(id), Some(_)) = (at, log.end) {
        walk.check_end(id)?;
    }
    Ok(followed)
}

struct Walk<'a> {
    program: &'a mut Program,
    records: &'a [Record],
    executed: &'a mut Vec<Executed>,
    is_gfx9: bool,
    omits_barrier_waits: bool,
    next_record: usize,
    /// When the last instruction ended.
    free_from: u64,
    /// Immediates that went to vector instructions. Either those were skipped for having no active lane, or a wait's
    /// token overtook theirs.
    early_immediates: usize,
}

impl Walk<'_> {
    #[inline]
    fn take_record(&mut self) -> Option<Record> {
        let record = *self.records.get(self.next_record)?;
        self.next_record += 1;
        Some(record)
    }

    #[inline]
    fn emit(&mut self, instruction: InstructionId, record: Record) {
        self.executed.push(Executed::new(instruction, &record, self.free_from));
        self.free_from = self.free_from.max(record.end());
    }

    /// Nearly all records go this way, which unlike `step` has no branch that depends on their category.
    #[inline(never)]
    fn take_shortcuts(&mut self, mut id: InstructionId, until: usize) -> InstructionId {
        let shortcuts = &self.program.shortcuts[..];
        let mut free_from = self.free_from;
        let before = self.executed.len();
        for record in self.records.get(self.next_record..until.min(self.records.len())).unwrap_or_default() {
            let shortcut = shortcuts[id];
            if shortcut.category != Some(record.category) {
                break;
            }
            self.executed.push(Executed::new(shortcut.executed, record, free_from));
            free_from = free_from.max(record.end());
            id = shortcut.next;
        }
        self.next_record += self.executed.len() - before;
        self.free_from = free_from;
        id
    }

    /// Gives the record to the first instruction from `id` on that leaves one. Returns where the wave is then.
    fn step(&mut self, from: InstructionId, mut record: Record) -> Result<Option<InstructionId>, Misfit> {
        let mut id = from;
        let mut is_plain = true;
        for _ in 0..LONGEST_SILENCE {
            let kind = self.program.kind(id);
            // These depend on the records around them.
            is_plain &= !matches!(kind, Kind::Barrier | Kind::BarrierWait | Kind::ScaledMatrix);
            if kind == Kind::BarrierWait && self.omits_barrier_waits && self.left_no_token(id, record) {
                self.emit_silent_wait(id, &mut record);
            } else if suits(kind, record.category) {
                let next = self.execute(id, kind, record)?;
                if is_plain && let Some(next) = next {
                    self.program.shortcuts[from] = Shortcut { category: Some(record.category), executed: id, next };
                }
                return Ok(next);
            } else if !matches!(kind, Kind::Silent | Kind::Optional) {
                return self.step_out_of_order(id, kind, record);
            }
            id = self.program.next(id);
        }
        Err(Misfit(id))
    }

    #[inline]
    fn execute(&mut self, id: InstructionId, kind: Kind, mut record: Record) -> Result<Option<InstructionId>, Misfit> {
        let next = match kind {
            Kind::Branch(offset) if record.category == Category::BranchTaken => Some(self.program.target(id, offset)),
            Kind::Call(offset) => Some(self.program.target(id, offset)),
            Kind::IndirectJump => None,
            Kind::End => {
                // One more may be the record that was made up for it.
                if self.records.len() - self.next_record > usize::from(!self.is_gfx9) {
                    return Err(Misfit(id));
                }
                self.next_record = self.records.len();
                None
            }
            _ => Some(self.program.next(id)),
        };
        if self.is_gfx9 {
            self.adjust_for_gfx9(kind, &mut record);
        }
        self.emit(id, record);
        Ok(next)
    }

    #[inline]
    fn adjust_for_gfx9(&mut self, kind: Kind, record: &mut Record) {
        let following = self.records.get(self.next_record);
        let turn = u64::from(TURN_CYCLES);
        match kind {
            // It waits for the wave's stores, and is over with the turn in which it issues.
            Kind::End if !self.executed.is_empty() => {
                record.cycles = record.stall_cycles.saturating_add(TURN_CYCLES);
                record.begin_at(self.free_from.min(record.begin));
            }
            // Entering it and leaving it are a token each, and count as one wait.
            Kind::Barrier if record.category == Category::Message => {
                if let Some(exit) = following.filter(|exit| exit.category == Category::Immediate) {
                    let begin = if self.executed.is_empty() { record.begin } else { self.free_from.min(record.begin) };
                    let cycles = cycles_between(begin, exit.end());
                    *record = Record { category: Category::Immediate, begin, stall_cycles: cycles, cycles };
                    self.next_record += 1;
                }
            }
            // The token is the product's. The scales take the turn before, or else one after, if that is free.
            Kind::ScaledMatrix => {
                let next_begin = following.map_or(u64::MAX, |next| next.begin);
                if record.begin > self.free_from {
                    record.begin_at(record.begin.saturating_sub(turn));
                    if record.end() < next_begin {
                        record.cycles = record.cycles.saturating_add(TURN_CYCLES);
                    }
                } else if record.end() + turn <= next_begin {
                    record.cycles = record.cycles.saturating_add(TURN_CYCLES);
                }
            }
            _ => {}
        }
    }

    /// The few ways in which right code meets a record that does not suit it.
    #[cold]
    fn step_out_of_order(&mut self, id: InstructionId, kind: Kind, record: Record) -> Result<Option<usize>, Misfit> {
        if self.is_gfx9 {
            // Two units can report two instructions the wrong way round.
            let next = self.program.next(id);
            let next_kind = self.program.kind(next);
            let Some(other) = self.take_record() else { return Err(Misfit(id)) };
            if !(needs_a_unit(kind) && suits(kind, other.category) && suits(next_kind, record.category)) {
                return Err(Misfit(id));
            }
            self.emit(id, other);
            return self.execute(next, next_kind, record);
        }
        if record.category == Category::Immediate && needs_a_unit(kind) && kind != Kind::Scalar {
            self.early_immediates += 1;
        } else if kind == Kind::Immediate && self.early_immediates > 0 {
            self.early_immediates -= 1;
        } else {
            return Err(Misfit(id));
        }
        self.execute(id, kind, record)
    }

    /// An immediate may be the `s_barrier_wait`'s own. It is not if it and the next records suit what comes after.
    fn left_no_token(&mut self, wait: InstructionId, record: Record) -> bool {
        if record.category != Category::Immediate {
            return true;
        }
        let mut id = self.program.next(wait);
        let mut previous = record.category;
        let mut changes = 0;
        for &Record { category, .. } in self.records[self.next_record - 1..].iter().take(LOOKAHEAD_RECORDS) {
            changes += usize::from(category != previous);
            previous = category;
            id = self.skip_silent(id, Some(category));
            id = match self.program.kind(id) {
                _ if changes > LOOKAHEAD_CHANGES || category == Category::Gap => return true,
                kind if category == Category::Immediate && needs_a_unit(kind) && kind != Kind::Scalar => {
                    self.program.next(id)
                }
                // Among instructions that all leave immediates, only a message shows a shift.
                Kind::Immediate if category == Category::Message => return false,
                Kind::End => return category == Category::Message,
                kind if !suits(kind, category) => return false,
                Kind::Branch(offset) if category == Category::BranchTaken => self.program.target(id, offset),
                Kind::Call(_) | Kind::IndirectJump | Kind::BarrierWait => return true,
                _ => self.program.next(id),
            };
        }
        true
    }

    /// It gets the time up to the next record, and at least a cycle if that can spare one.
    fn emit_silent_wait(&mut self, id: InstructionId, next: &mut Record) {
        let Some(previous) = self.executed.last() else { return };
        let begin = previous.begin + u64::from(previous.cycles);
        if next.begin == begin && next.cycles > 1 {
            next.begin_at(begin + 1);
            next.stall_cycles = next.stall_cycles.min(next.cycles);
        }
        let cycles = cycles_between(begin, next.begin);
        self.emit(id, Record { category: Category::Immediate, begin, stall_cycles: 0, cycles });
    }

    /// Passes the instructions that need leave no token, and that the coming one does not suit.
    fn skip_silent(&mut self, mut id: InstructionId, coming: Option<Category>) -> InstructionId {
        for _ in 0..LONGEST_SILENCE {
            let kind = self.program.kind(id);
            let may_be_silent = matches!(kind, Kind::Silent | Kind::Optional | Kind::BarrierWait);
            if !may_be_silent || coming.is_some_and(|category| suits(kind, category)) {
                break;
            }
            id = self.program.next(id);
        }
        id
    }

    /// The wave ended at `id`, with no time left for a record.
    fn check_end(&mut self, id: InstructionId) -> Result<(), Misfit> {
        let id = self.skip_silent(id, None);
        if self.program.kind(id) == Kind::End { Ok(()) } else { Err(Misfit(id)) }
    }
}

fn needs_a_unit(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Scalar | Kind::ScalarMemory | Kind::Vector | Kind::ScaledMatrix | Kind::VectorMemory | Kind::Lds
    )
}

#[inline]
fn suits(kind: Kind, category: Category) -> bool {
    use Category::*;
    match kind {
        Kind::Vector | Kind::ScaledMatrix => category == Vector,
        Kind::Scalar | Kind::Call(_) | Kind::IndirectJump => category == Scalar,
        Kind::ScalarMemory => category == ScalarMemory,
        Kind::VectorMemory => matches!(category, VectorMemory | Flat | RayTracing),
        Kind::Lds => matches!(category, Lds | RayTracing),
        Kind::Branch(_) => matches!(category, BranchTaken | BranchNotTaken),
        Kind::Immediate | Kind::Optional | Kind::Barrier | Kind::End => matches!(category, Immediate | Message),
        Kind::BarrierWait => category == Immediate,
        Kind::Control => matches!(category, Immediate | Message | Scalar),
        Kind::Silent | Kind::Invalid => false,
    }
}
