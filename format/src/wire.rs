//! The protobuf wire format. Writing it directly is nearly three times as fast as through generated messages.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const BYTES: u64 = 2;
const FIXED32: u64 = 5;
/// The bit of each byte of a varint that says that another follows.
const CONTINUES: u64 = 0x8080_8080_8080_8080;

#[derive(Debug, Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    #[inline(always)]
    pub fn uint(&mut self, field: u32, value: u64) {
        let tag = u64::from(field) << 3 | VARINT;
        if tag >= 0x80 {
            self.varint(tag);
            self.varint(value);
        } else if value < 0x80 {
            // Each append waits for the length that the last one stored, so the usual field takes only one.
            self.0.extend_from_slice(&[tag as u8, value as u8]);
        } else {
            let (bytes, len) = long_varint(value);
            self.append(bytes << 8 | u128::from(tag), len + 1);
        }
    }

    #[inline]
    pub fn fixed64(&mut self, field: u32, value: u64) {
        self.tag(field, FIXED64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, field: u32, value: &[u8]) {
        self.tag(field, BYTES);
        self.varint(value.len() as u64);
        self.0.extend_from_slice(value);
    }

    #[inline(always)]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        let start = self.open_message(field);
        fill(self);
        self.close_message(start);
    }

    /// Returns what [`Self::close_message`] takes.
    #[inline(always)]
    pub fn open_message(&mut self, field: u32) -> usize {
        match u64::from(field) << 3 | BYTES {
            tag @ ..0x80 => self.0.extend_from_slice(&[tag as u8, 0]),
            tag => {
                let (bytes, len) = long_varint(tag);
                self.append(bytes, len + 1);
            }
        }
        self.0.len()
    }

    #[inline(always)]
    pub fn close_message(&mut self, start: usize) {
        match self.0.len() - start {
            len @ 0..0x80 => self.0[start - 1] = len as u8,
            len => self.widen_length(start, len),
        }
    }

    fn widen_length(&mut self, start: usize, len: usize) {
        self.varint(len as u64 >> 7);
        let added = self.0.len() - start - len;
        self.0[start - 1] = len as u8 | 0x80;
        self.0[start..].rotate_right(added);
    }

    #[inline(always)]
    fn tag(&mut self, field: u32, kind: u64) {
        self.varint(u64::from(field) << 3 | kind);
    }

    #[inline(always)]
    fn varint(&mut self, value: u64) {
        if value < 0x80 {
            self.0.push(value as u8);
        } else {
            let (bytes, len) = long_varint(value);
            self.append(bytes, len);
        }
    }

    /// The lowest `len` bytes. Storing all of them is far cheaper than a loop.
    #[inline(always)]
    fn append(&mut self, bytes: u128, len: usize) {
        let end = self.0.len() + len;
        self.0.extend_from_slice(&bytes.to_le_bytes());
        self.0.truncate(end);
    }
}

/// The bytes of a value from 128 on, lowest first, and how many they are.
#[inline(always)]
fn long_varint(value: u64) -> (u128, usize) {
    let word = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    if value >> 56 != 0 {
        // The ninth byte's top bit is both the value's last, and the sign that a tenth follows.
        let rest = value >> 56 | (value >> 63) << 8;
        return (u128::from(rest) << 64 | u128::from(word | CONTINUES), 9 + (value >> 63) as usize);
    }
    let unused_bytes = word.leading_zeros() as usize / 8;
    ((word | CONTINUES >> 8 >> (8 * unused_bytes)).into(), 8 - unused_bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A varint or a fixed-width field.
    Number(u64),
    Bytes(&'a [u8]),
}

/// The bytes are not what a trace holds at that place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The fields of one message.
#[derive(Clone, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn field(&mut self) -> Result<Option<(u32, Value<'a>)>, Malformed> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        // A jump table would cost more than the rest of a field, so the rare kinds stand apart.
        let value = if tag & 7 == VARINT {
            Value::Number(self.varint()?)
        } else if tag & 7 == BYTES {
            Value::Bytes(self.bytes()?)
        } else {
            let (number, rest) = Self::fixed_width(tag & 7, self.0)?;
            self.0 = rest;
            Value::Number(number)
        };
        Ok(Some(((tag >> 3) as u32, value)))
    }

    /// The next field, if it is that one and has bytes. Where one field is expected, this is faster than asking.
    #[inline(always)]
    pub fn bytes_if(&mut self, field: u32) -> Result<Option<&'a [u8]>, Malformed> {
        match self.0.split_first() {
            Some((&tag, rest)) if tag < 0x80 && u64::from(tag) == u64::from(field) << 3 | BYTES => {
                self.0 = rest;
                self.bytes().map(Some)
            }
            _ => Ok(None),
        }
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.varint()?;
        self.take(len)
    }

    /// Also returns what follows it.
    #[inline(never)]
    fn fixed_width(kind: u64, bytes: &[u8]) -> Result<(u64, &[u8]), Malformed> {
        match kind {
            FIXED64 => bytes.split_first_chunk().map(|(&word, rest)| (u64::from_le_bytes(word), rest)),
            FIXED32 => bytes.split_first_chunk().map(|(&word, rest)| (u32::from_le_bytes(word).into(), rest)),
            _ => None,
        }
        .ok_or(Malformed)
    }

    #[inline(always)]
    fn take(&mut self, len: u64) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..usize::try_from(len).map_err(|_| Malformed)?).ok_or(Malformed)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Malformed> {
        let (value, rest) = match self.0 {
            [byte @ ..0x80, rest @ ..] => (u64::from(*byte), rest),
            bytes => Self::long_varint(bytes)?,
        };
        self.0 = rest;
        Ok(value)
    }

    #[inline(always)]
    fn long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Malformed> {
        // Every timestamp has nine bytes, and those are gathered as the writer spreads them.
        if let Some((&word, [last @ ..0x80, rest @ ..])) = bytes.split_first_chunk()
            && let word = u64::from_le_bytes(word)
            && word & CONTINUES == CONTINUES
        {
            let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
            let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
            let word = word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4;
            return Ok((word | u64::from(*last) << 56, rest));
        }
        let mut value = 0;
        for (index, &byte) in bytes.iter().enumerate().take(10) {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok((value, &bytes[index + 1..]));
            }
        }
        Err(Malformed)
    }
}

/// Visits each message or string that `message` has in that field.
#[inline]
pub fn for_each_message<'a>(
    message: &'a [u8],
    field: u32,
    mut visit: impl FnMut(&'a [u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut fields = Reader(message);
    while let Some((number, value)) = fields.field()? {
        if number == field
            && let Value::Bytes(inner) = value
        {
            visit(inner)?;
        }
    }
    Ok(())
}

/// The first number that `message` has in that field.
pub fn number_in(message: &[u8], field: u32) -> Result<u64, Malformed> {
    let mut fields = Reader(message);
    while let Some((number, value)) = fields.field()? {
        if number == field
            && let Value::Number(value) = value
        {
            return Ok(value);
        }
    }
    Err(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_read_back_from_the_fewest_bytes() {
        for value in (0..64).flat_map(|bit| [1 << bit, u64::MAX >> bit, 0xa5c3_96f0_1e7b_d248 >> bit]) {
            let mut writer = Writer::default();
            writer.varint(value);
            assert_eq!((Reader(&writer.0).varint(), writer.0.len()), (Ok(value), value.ilog2() as usize / 7 + 1));
        }
    }

    #[test]
    fn messages_of_every_length_class_read_back() {
        for len in [0, 124, 125, 126, 16_379, 16_380, 16_381, 3_000_000] {
            let payload = vec![7; len];
            let mut writer = Writer::default();
            writer.message(1, |inner| inner.bytes(2, &payload));
            writer.uint(71_000, u64::MAX);
            let mut outer = Reader(&writer.0);
            let Ok(Some((1, Value::Bytes(inner)))) = outer.field() else { panic!("no message of {len} bytes") };
            assert_eq!(Reader(inner).field(), Ok(Some((2, Value::Bytes(&payload)))));
            assert_eq!(outer.field(), Ok(Some((71_000, Value::Number(u64::MAX)))));
            assert_eq!(outer.field(), Ok(None));
        }
    }
}
