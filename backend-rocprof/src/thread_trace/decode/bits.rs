//! Reads the fields of tokens.

/// In every format, the tokens begin after this many.
pub const HEADER_BYTES: usize = 8;

#[inline]
pub const fn field(word: u64, first_bit: u8, bits: u8) -> u64 {
    word >> first_bit & ((1 << bits) - 1)
}

/// The 64 bits from a bit on, with zeros beyond the end.
#[inline]
pub fn word_at(bytes: &[u8], bit: usize) -> u64 {
    let rest = &bytes[bit / 8..];
    let window =
        rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0)));
    (u128::from_le_bytes(window) >> (bit % 8)) as u64
}

/// Quicker, but only 57 of its bits are sure to be there, and near the end there is none.
#[inline]
pub fn short_word_at(bytes: &[u8], bit: usize) -> Option<u64> {
    let window = bytes.get(bit / 8..bit / 8 + 8)?;
    Some(u64::from_le_bytes(*window.first_chunk()?) >> (bit % 8))
}
