//! Times instructions on gfx11 and gfx12. A token comes as an instruction issues, and its kind implies its length.

use std::hint::{cold_path, select_unpredictable};

use gputrace_backend_rocprof::thread_trace::{Generation, Header, Listener, Token};

use super::log::{Category, LAST_CYCLE, Mode, Record, WaveLog, cycles_between};
use super::rdna_kinds::{self, BARRIER, INDIRECT_JUMP, KINDS, RETURN_FROM_TRAP, TRAP};
use super::waves::{SLOTS, Waves};

/// Tokens are timed so many at once. Two short loops are quicker than one that both decodes and times.
const BATCH_TOKENS: usize = 256;
const NOT_READY: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct SlotState {
    /// When the wave last issued or became ready.
    since: u64,
    /// The same, if it is ready.
    ready_since: u64,
    /// gfx11 has a token for entering a barrier, and none for leaving it.
    is_in_barrier: bool,
}

impl SlotState {
    #[inline]
    fn change(&mut self, now: u64, is_ready: bool) {
        self.since = self.since.max(now);
        self.ready_since = if is_ready { self.since } else { NOT_READY };
    }

    /// The barrier lasts until the wave's next sign of life.
    #[inline]
    fn leave_barrier(&mut self, log: &mut WaveLog, now: u64) {
        if !self.is_in_barrier {
            return;
        }
        cold_path();
        self.is_in_barrier = false;
        if let Some(barrier) = log.records.last_mut() {
            barrier.category = Category::Message;
            barrier.cycles = cycles_between(barrier.begin, now).max(barrier.stall_cycles);
            self.change(now + 1, false);
        }
    }
}

pub struct Timer<'a> {
    waves: Waves<'a>,
    states: [SlotState; SLOTS],
    kinds: [Option<(Category, u32)>; KINDS],
    is_gfx11: bool,
    /// In the order of their cycles.
    batch: Vec<(u64, Token)>,
}

impl<'a> Timer<'a> {
    pub fn new(header: Header, waves: Waves<'a>) -> Self {
        Self {
            waves,
            states: [SlotState { since: 0, ready_since: NOT_READY, is_in_barrier: false }; SLOTS],
            kinds: std::array::from_fn(|kind| rdna_kinds::describe(header, kind as u16)),
            is_gfx11: header.generation == Generation::Gfx11,
            batch: Vec::with_capacity(BATCH_TOKENS),
        }
    }

    pub fn finish(mut self) {
        self.time_first(self.batch.len());
        self.waves.deliver_all();
    }

    /// Where in the batch that cycle's tokens begin. No real cycle has anything like half a batch of them.
    fn start_of(&self, cycle: u64) -> usize {
        let own = self.batch.iter().rev().take(BATCH_TOKENS / 2).take_while(|(other, _)| *other == cycle);
        self.batch.len() - own.count()
    }

    /// The last cycle's tokens stay, since a late one may still belong before them.
    #[cold]
    fn make_room(&mut self, cycle: u64) {
        self.time_first(self.start_of(cycle));
    }

    fn time_first(&mut self, tokens: usize) {
        let mut batch = std::mem::take(&mut self.batch);
        for (cycle, token) in &batch[..tokens] {
            let now = LAST_CYCLE.min(*cycle);
            if let Token::Instruction { slot, kind, .. } = *token
                && let Some((category, cycles)) = self.kinds[usize::from(kind)]
            {
                self.add(now, slot.into(), category, cycles);
            } else {
                self.apply(now, token);
            }
        }
        batch.drain(..tokens);
        self.batch = batch;
    }

    #[inline(never)]
    fn apply(&mut self, now: u64, token: &Token) {
        match *token {
            Token::Instruction { slot, kind, .. } => self.add_special(now, slot.into(), kind),
            Token::Immediate { slots } => {
                for slot in set_bits(slots) {
                    self.add(now, slot, Category::Immediate, 1);
                }
            }
            Token::Ready { slots } => {
                for slot in set_bits(slots) {
                    self.states[slot].leave_barrier(&mut self.waves.logs[slot], now.saturating_sub(1));
                    self.states[slot].change(now, true);
                }
            }
            _ => self.waves.on_token(now, *token),
        }
    }

    /// Those that do more than add a record.
    #[cold]
    fn add_special(&mut self, now: u64, slot: usize, kind: u16) {
        let log = &mut self.waves.logs[slot];
        match kind {
            TRAP => log.mode = Mode::Trapped,
            RETURN_FROM_TRAP => {
                self.states[slot].leave_barrier(log, now);
                self.states[slot].change(now, false);
                log.leave_trap(now, 1);
            }
            _ if log.mode != Mode::Running => {}
            BARRIER => {
                self.add(now, slot, Category::Immediate, 1);
                self.states[slot].is_in_barrier = self.is_gfx11;
            }
            INDIRECT_JUMP => {
                log.add_jump(log.records.len() + 1);
                self.add(now, slot, Category::Scalar, 1);
            }
            _ => {}
        }
    }

    /// An immediate has waited since the instruction before. Any other has stalled since its wave was ready.
    #[inline(always)]
    fn add(&mut self, now: u64, slot: usize, category: Category, busy_cycles: u32) {
        let log = &mut self.waves.logs[slot];
        let state = &mut self.states[slot];
        state.leave_barrier(log, now);
        let is_immediate = category == Category::Immediate;
        if log.mode == Mode::Running {
            let waited_from = match log.records.last() {
                Some(last) => select_unpredictable(is_immediate, last.end(), state.ready_since),
                // It was the slot's earlier wave that was ready.
                None if is_immediate || Some(state.ready_since) < log.begin => now,
                None => state.ready_since,
            };
            let stall_cycles = cycles_between(waited_from, now);
            let begin = now - u64::from(stall_cycles);
            let cycles = stall_cycles.saturating_add(busy_cycles);
            log.records.push(Record { category, begin, stall_cycles, cycles });
        }
        state.change(now + u64::from(is_immediate), false);
    }
}

impl Listener for Timer<'_> {
    #[inline(always)]
    fn on_token(&mut self, cycle: u64, token: Token) {
        if self.batch.len() == BATCH_TOKENS {
            self.make_room(cycle);
        }
        match token {
            // On gfx11, the news that waves are ready is a cycle late.
            Token::Ready { .. } if self.is_gfx11 => {
                self.batch.insert(self.start_of(cycle), (cycle.saturating_sub(1), token));
            }
            _ => self.batch.push((cycle, token)),
        }
    }
}

#[inline]
fn set_bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}
