//! The logs of the waves that are on the traced unit.

use gputrace_backend_rocprof::thread_trace::{Generation, Header, Token, WavePlace};

use super::log::{Mode, WaveLog};

const SLOTS_OF_A_SIMD: usize = 32;
pub const SLOTS: usize = 4 * SLOTS_OF_A_SIMD;

pub fn slot_index(simd: u8, slot: u8) -> usize {
    usize::from(simd) * SLOTS_OF_A_SIMD + usize::from(slot)
}

pub struct Waves<'a> {
    header: Header,
    /// By `slot_index`.
    pub logs: [WaveLog; SLOTS],
    deliver: &'a mut dyn FnMut(&mut WaveLog),
}

impl<'a> Waves<'a> {
    pub fn new(header: Header, deliver: &'a mut dyn FnMut(&mut WaveLog)) -> Self {
        let traced = header.traced_place();
        let logs = std::array::from_fn(|index| {
            let simd = traced.simd + (index / SLOTS_OF_A_SIMD) as u8;
            let mut log = WaveLog::default();
            log.place = WavePlace { cu: traced.cu, simd, slot: (index % SLOTS_OF_A_SIMD) as u8 };
            log
        });
        Self { header, logs, deliver }
    }

    /// Takes the tokens that mean the same in every generation.
    pub fn on_token(&mut self, now: u64, token: Token) {
        match token {
            Token::Start { place, entry } => {
                let Some(index) = self.index_of(place) else { return };
                self.deliver_one(index);
                self.logs[index].begin = Some(now);
                self.logs[index].add_address(entry);
            }
            // The log stays in its slot, because an address can come after the end.
            Token::End { place } => match self.index_of(place) {
                Some(index) if self.logs[index].mode == Mode::Running => self.logs[index].end = Some(now),
                Some(index) => self.deliver_one(index),
                None => {}
            },
            Token::Preemption => {
                for log in &mut self.logs {
                    if log.end.is_none() && !log.jumps.is_empty() {
                        log.mode = Mode::Preempted;
                    }
                }
            }
            Token::ContextSwitch { place } => {
                let Some(index) = self.index_of(place) else { return };
                if self.logs[index].end.is_some() {
                    self.deliver_one(index);
                }
                let log = &mut self.logs[index];
                log.mode = if log.mode == Mode::Preempted { Mode::Saved } else { Mode::Trapped };
            }
            // After the gap, nobody knows where these waves are.
            Token::LostPackets => self.deliver_all(),
            Token::NewAddress { simd, slot, address } => {
                let log = &mut self.logs[slot_index(simd, slot)];
                if log.mode == Mode::Running {
                    log.add_address(address);
                }
            }
            _ => {}
        }
    }

    pub fn deliver_all(&mut self) {
        for index in 0..SLOTS {
            self.deliver_one(index);
        }
    }

    /// A wave has no records if its SIMD's or its engine's instructions were not asked for.
    fn deliver_one(&mut self, index: usize) {
        let log = &mut self.logs[index];
        if !log.records.is_empty() {
            (self.deliver)(log);
        }
        log.clear();
    }

    fn index_of(&self, place: WavePlace) -> Option<usize> {
        let traced = self.header.traced_place();
        match self.header.generation {
            _ if place.cu != traced.cu => None,
            Generation::Gfx9 => Some(slot_index(place.simd, place.slot)),
            _ => (place.simd == traced.simd).then(|| slot_index(0, place.slot)),
        }
    }
}
