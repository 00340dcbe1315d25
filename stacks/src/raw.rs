//! A raw stack: one word for each frame, innermost first. Its ids mean something only in the process that took it.

use crate::frame::{FrameKind, MAX_FRAMES};

const WORD_BYTES: usize = 8;
/// Each kind of frame, and a marker for each.
const MAX_WORDS: usize = 2 * (MAX_FRAMES + 1);
const ID_SHIFT: u32 = 44;
/// A word has a tag, then an id, and in the rest an offset or a line. A native frame's tag is zero.
pub const TAG_SHIFT: u32 = 62;
const REST_MASK: u64 = (1 << ID_SHIFT) - 1;

/// The id of whatever found no room in its table.
pub const NO_ID: u32 = (1 << (TAG_SHIFT - ID_SHIFT)) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawFrame {
    Native {
        module: u32,
        offset: u64,
    },
    /// Line 0 stands for none.
    Python {
        function: u32,
        line: u32,
    },
    LeftOut(FrameKind),
}

impl RawFrame {
    pub fn word(self) -> u64 {
        let (tag, id, rest): (u64, _, _) = match self {
            Self::Native { module, offset } => (0, module, offset),
            Self::Python { function, line } => (1, function, line.into()),
            Self::LeftOut(FrameKind::Native) => (2, 0, 0),
            Self::LeftOut(FrameKind::Python) => (3, 0, 0),
        };
        (tag << TAG_SHIFT) | (u64::from(id) << ID_SHIFT) | (rest & REST_MASK)
    }

    pub fn from_word(word: u64) -> Self {
        let id = (word >> ID_SHIFT) as u32 & NO_ID;
        let rest = word & REST_MASK;
        match word >> TAG_SHIFT {
            0 => Self::Native { module: id, offset: rest },
            1 => Self::Python { function: id, line: rest as u32 },
            2 => Self::LeftOut(FrameKind::Native),
            _ => Self::LeftOut(FrameKind::Python),
        }
    }
}

pub fn frames(raw: &[u8]) -> impl Iterator<Item = RawFrame> {
    raw.as_chunks().0.iter().take(MAX_WORDS).map(|word| RawFrame::from_word(u64::from_le_bytes(*word)))
}

pub struct RawStack {
    words: [[u8; WORD_BYTES]; MAX_WORDS],
    len: usize,
}

impl RawStack {
    pub const EMPTY: Self = Self { words: [[0; WORD_BYTES]; MAX_WORDS], len: 0 };

    pub fn push(&mut self, word: u64) {
        if let Some(place) = self.words.get_mut(self.len) {
            *place = word.to_le_bytes();
            self.len += 1;
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.words[..self.len].as_flattened()
    }
}
