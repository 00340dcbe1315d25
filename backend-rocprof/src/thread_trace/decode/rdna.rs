//! The tokens of gfx11 and gfx12: runs of nibbles, each known by its lowest bits, and each with the cycles since the
//! one before.

use super::bits::{HEADER_BYTES, field, short_word_at, word_at};
use super::engine::{Damage, WavePlace};
use super::listener::{Listener, Token};
use super::registers::{ADDRESS_MASK, Registers};
use super::slots::WaveSlots;

/// A start with such a thread count saves or restores a wave.
const CONTEXT_SWITCH_COUNTS: std::ops::Range<u64> = 66..90;
/// A token that only passes time says this many cycles too few.
const SHORT_TIME_BIAS: u64 = 4;
const COMPUTE_REGISTER_BIT: u8 = 15;
const PREEMPTION_BIT: u8 = 19;

#[derive(Clone, Copy)]
#[repr(u8)]
enum Kind {
    Invalid,
    Padding,
    /// It matters here only for its time.
    Other,
    /// So does this, which says that a unit is busy. Most instructions are followed by one.
    Busy,
    ShortTime,
    Timestamp,
    Start,
    LongStart,
    End,
    /// The first bit of its slot, and what to add to the rest of the token to get the instruction's kind.
    Instruction(u8, u16),
    Immediates,
    Ready,
    NewAddress,
    Register,
    Miscellany,
}

#[derive(Clone, Copy)]
struct Shape {
    kind: Kind,
    bits: u8,
    /// The first bit and the width of its cycles.
    time: (u8, u8),
    /// These two are right only for instructions and `Busy`, which are short and have their cycles in their first byte.
    cycles: u8,
    mask: u32,
}

impl Shape {
    #[inline]
    fn instruction(&self, word: u64) -> Option<Token> {
        let Kind::Instruction(slot_bit, first_kind) = self.kind else { return None };
        let rest = u64::from((word as u32 & self.mask) >> slot_bit);
        Some(Token::Instruction { simd: 0, slot: field(rest, 0, 5) as u8, kind: first_kind + (rest >> 5) as u16 })
    }
}

/// The low bits that mark a token and their number, its kind, its length, and its time field.
type Rule = (u8, u8, Kind, u8, (u8, u8));

/// By a token's first byte.
struct Table {
    shapes: [Shape; 256],
    /// The lengths of instructions and `Busy`, and 0 for the others. Each token waits for this look-up of the one
    /// before, which is quickest in a table of plain bytes.
    bits_in_run: [u8; 256],
}

pub struct Layout {
    tokens: Table,
    processor_bits: u8,
    start_slot_bit: u8,
    start_pipe_bit: u8,
    /// Set in a timestamp that reads the shared clock instead of passing time.
    clock_mark_bit: u8,
    /// A long start with bit 32 set has another byte.
    has_longer_start: bool,
}

const SHARED_RULES: [Rule; 18] = [
    (0b0000, 4, Kind::Padding, 4, (0, 0)),
    (0b1000, 4, Kind::ShortTime, 8, (4, 4)),
    (0b0_1100, 5, Kind::Start, 32, (5, 2)),
    (0b1_0101, 5, Kind::End, 20, (5, 3)),
    (0b011, 3, Kind::Instruction(7, Token::VECTOR_KIND), 12, (3, 3)),
    (0b1111, 4, Kind::Busy, 8, (4, 2)), // memory
    (0b1110, 4, Kind::Busy, 8, (4, 2)), // arithmetic
    (0b1101, 4, Kind::Instruction(7, Token::IMMEDIATE_KIND), 12, (4, 3)),
    (0b0_0100, 5, Kind::Immediates, 24, (5, 3)),
    (0b1_0100, 5, Kind::Ready, 24, (5, 3)),
    (0b1001, 4, Kind::Register, 64, (4, 3)),
    (0b111_0001, 7, Kind::Other, 64, (7, 3)), // register's first value
    (0b011_0001, 7, Kind::Other, 48, (7, 2)), // utilisation counters
    (0b101_0001, 7, Kind::Miscellany, 24, (7, 9)),
    (0b001_0001, 7, Kind::Other, 64, (0, 0)),  // header
    (0b0110_0001, 8, Kind::Other, 24, (8, 3)), // event
    (0b1110_0001, 8, Kind::Other, 32, (8, 3)), // event with a synchronisation
    (0b0010_0001, 7, Kind::NewAddress, 64, (8, 3)),
];

pub static GFX11: Layout = Layout {
    tokens: table(&[
        (0b000_0001, 7, Kind::Timestamp, 48, (12, 36)),
        (0b1_1100, 5, Kind::LongStart, 48, (5, 2)),
        (0b010, 3, Kind::Instruction(8, 0), 20, (4, 3)),
        (0b0_0101, 5, Kind::Other, 20, (5, 3)), // wave allocated
        (0b0_0110, 5, Kind::Other, 52, (5, 3)), // shader's data
        (0b1_0110, 5, Kind::Other, 28, (5, 3)), // shader's data, short
    ]),
    processor_bits: 3,
    start_slot_bit: 13,
    start_pipe_bit: 21,
    clock_mark_bit: 9,
    has_longer_start: false,
};

pub static GFX12: Layout = Layout {
    tokens: table(&[
        (0b000_0001, 7, Kind::Timestamp, 64, (12, 52)),
        (0b1_1100, 5, Kind::LongStart, 40, (5, 2)),
        (0b010, 3, Kind::Instruction(7, 0), 20, (3, 3)),
        (0b0_0101, 5, Kind::Other, 24, (5, 3)),   // wave allocated
        (0b000_0110, 7, Kind::Other, 56, (7, 3)), // shader's data
        (0b100_0110, 7, Kind::Other, 32, (7, 3)), // shader's data, short
        (0b110_0110, 7, Kind::Other, 24, (7, 3)), // active lanes, one wave
        (0b01_0110, 6, Kind::Other, 48, (6, 3)),  // active lanes, three
        (0b010_0001, 7, Kind::NewAddress, 72, (8, 3)),
    ]),
    processor_bits: 4,
    start_slot_bit: 15,
    start_pipe_bit: 20,
    clock_mark_bit: 7,
    has_longer_start: true,
};

/// A generation's own rules win over the shared ones.
const fn table(own: &[Rule]) -> Table {
    let mut bits_in_run = [0; 256];
    let mut shapes = [Shape { kind: Kind::Invalid, bits: 4, time: (0, 0), cycles: 0, mask: 0 }; 256];
    let mut index = 0;
    while index < SHARED_RULES.len() + own.len() {
        let rule = if index < SHARED_RULES.len() { SHARED_RULES[index] } else { own[index - SHARED_RULES.len()] };
        let (mark, mark_bits, kind, bits, time) = rule;
        let mut byte = mark as usize;
        while byte < shapes.len() {
            let cycles = field(byte as u64, time.0, time.1) as u8;
            bits_in_run[byte] = if matches!(kind, Kind::Instruction(..) | Kind::Busy) { bits } else { 0 };
            shapes[byte] = Shape { kind, bits, time, cycles, mask: !u32::MAX.unbounded_shl(bits as u32) };
            byte += 1 << mark_bits;
        }
        index += 1;
    }
    Table { shapes, bits_in_run }
}

/// Most of a large trace is runs of instructions and `Busy`. Returns the bit and the cycle after such a run.
#[inline(never)]
fn decode_run(bytes: &[u8], table: &Table, mut bit: usize, mut now: u64, listener: &mut impl Listener) -> (usize, u64) {
    let Some(mut word) = short_word_at(bytes, bit) else { return (bit, now) };
    let mut first_byte = usize::from(word as u8);
    while let bits @ 1.. = table.bits_in_run[first_byte]
        && let Some(next_word) = short_word_at(bytes, bit + usize::from(bits))
    {
        let token = &table.shapes[first_byte];
        bit += usize::from(bits);
        now = now.saturating_add(token.cycles.into());
        if let Some(instruction) = token.instruction(word) {
            listener.on_token(now, instruction);
        }
        // From this word, so that the look-up need not wait for the next to load.
        first_byte = usize::from((word >> bits) as u8);
        word = next_word;
    }
    (bit, now)
}

pub fn decode(
    bytes: &[u8],
    layout: &Layout,
    slots: &mut WaveSlots,
    listener: &mut impl Listener,
) -> Result<(), Damage> {
    let mut registers = Registers::default();
    let mut bit = HEADER_BYTES * 8;
    let mut now = 0u64;
    while bit < bytes.len() * 8 {
        let at_byte = bit / 8;
        let word = word_at(bytes, bit);
        let token = &layout.tokens.shapes[usize::from(word as u8)];
        bit += usize::from(token.bits);
        if bit > bytes.len() * 8 {
            break;
        }
        let cycles = field(word, token.time.0, token.time.1);
        // The shader array's bit comes first, then the SIMD and the processor.
        let place = |first: u8, slot_bit| WavePlace {
            cu: (field(word, first, 1) << 7 | field(word, first + 3, layout.processor_bits)) as u8,
            simd: field(word, first + 1, 2) as u8,
            slot: field(word, slot_bit, 5) as u8,
        };
        let before = now;
        now = now.saturating_add(cycles);
        match token.kind {
            Kind::Other => {}
            Kind::Instruction(..) | Kind::Busy => {
                if let Some(instruction) = token.instruction(word) {
                    listener.on_token(now, instruction);
                }
                (bit, now) = decode_run(bytes, &layout.tokens, bit, now, listener);
            }
            Kind::Immediates => listener.on_token(now, Token::Immediate { slots: field(word, 8, 16) as u32 }),
            Kind::Ready => listener.on_token(now, Token::Ready { slots: field(word, 8, 16) as u32 }),
            Kind::NewAddress => {
                let address = word >> 16 << 2 & ADDRESS_MASK;
                listener.on_token(now, Token::NewAddress { simd: 0, slot: field(word, 11, 5) as u8, address });
            }
            Kind::Register if field(word, COMPUTE_REGISTER_BIT, 1) == 1 => {
                registers.write_compute(field(word, 7, 3), field(word, 16, 16), (word >> 32) as u32);
            }
            Kind::Register => registers.write(now, field(word, 16, 16), (word >> 32) as u32, &mut slots.trace),
            Kind::Miscellany => {
                if field(word, PREEMPTION_BIT, 1) == 1 {
                    listener.on_token(now, Token::Preemption);
                }
            }
            Kind::Invalid => return Err(Damage::Corrupt { at_byte }),
            Kind::Padding => bit += word.trailing_zeros() as usize / 4 * 4 - 4,
            Kind::ShortTime => now = now.saturating_add(SHORT_TIME_BIAS),
            Kind::Timestamp if field(word, layout.clock_mark_bit, 1) == 0 => {
                if field(word, 8, 1) == 1 {
                    slots.note_lost_packets();
                    listener.on_token(now, Token::LostPackets);
                }
            }
            Kind::Timestamp => {
                now = before;
                if field(word, 8, 1) == 0 {
                    slots.trace.add_clock_mark(now, cycles);
                }
            }
            Kind::Start | Kind::LongStart => {
                if matches!(token.kind, Kind::LongStart) && layout.has_longer_start && field(word, 32, 1) == 1 {
                    bit += 8;
                }
                let place = place(7, layout.start_slot_bit);
                if CONTEXT_SWITCH_COUNTS.contains(&field(word, 25, 7)) {
                    slots.note_preemption();
                    listener.on_token(now, Token::ContextSwitch { place });
                } else {
                    slots.start(place, now, at_byte)?;
                    let entry = registers.entry(field(word, layout.start_pipe_bit, 3));
                    listener.on_token(now, Token::Start { place, entry });
                }
            }
            Kind::End => {
                let place = place(8, 15);
                slots.end(place, now, at_byte)?;
                listener.on_token(now, Token::End { place });
            }
        }
    }
    Ok(())
}
