//! Arguments as the spool carries them: for each a name, then a tag and a value, in the machine's byte order.

use crate::{Args, Text, Value, to_text};

const UNSIGNED: u8 = 0;
const SIGNED: u8 = 1;
const FLOAT: u8 = 2;
const BOOL: u8 = 3;
const TEXT: u8 = 4;
const LIST: u8 = 5;
/// A dying program may have scribbled on the bytes, and they must not lead to a deep recursion.
const MAX_LIST_DEPTH: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedArgs<'a>(pub(crate) &'a [u8]);

impl<'a> PackedArgs<'a> {
    /// Overwrites `buffer`.
    pub fn new(args: &[(&str, Value)], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        for (name, value) in args {
            pack_text(name, buffer);
            pack_value(value, buffer);
        }
        Self(buffer)
    }

    /// From a buffer that [`Self::new`] has filled.
    #[inline]
    pub fn again(buffer: &'a [u8]) -> Self {
        Self(buffer)
    }

    /// Sets each in `args`. `None` if the bytes were cut or damaged.
    pub fn unpack_into(mut self, args: &mut Args) -> Option<()> {
        while !self.0.is_empty() {
            args.set(self.text()?, self.value(0)?);
        }
        Some(())
    }

    fn value(&mut self, depth: u32) -> Option<Value> {
        Some(match *self.0.split_off_first()? {
            UNSIGNED => Value::Unsigned(self.word()?),
            SIGNED => Value::Signed(self.word()? as i64),
            FLOAT => Value::Float(f64::from_bits(self.word()?)),
            BOOL => Value::Bool(self.word()? != 0),
            TEXT => Value::Text(self.text()?),
            LIST if depth < MAX_LIST_DEPTH => {
                let values: Option<Vec<_>> = (0..self.word()?).map(|_| self.value(depth + 1)).collect();
                Value::List(values?.into())
            }
            _ => return None,
        })
    }

    fn text(&mut self) -> Option<Text> {
        let len = self.word()?.try_into().ok()?;
        self.0.split_off(..len).map(to_text)
    }

    fn word(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_ne_bytes(*word))
    }
}

fn pack_value(value: &Value, buffer: &mut Vec<u8>) {
    let mut tagged = |tag: u8, word: u64| {
        buffer.push(tag);
        buffer.extend(word.to_ne_bytes());
    };
    match value {
        Value::Unsigned(number) => tagged(UNSIGNED, *number),
        Value::Signed(number) => tagged(SIGNED, *number as u64),
        Value::Float(number) => tagged(FLOAT, number.to_bits()),
        Value::Bool(flag) => tagged(BOOL, (*flag).into()),
        Value::Text(text) => {
            buffer.push(TEXT);
            pack_text(text, buffer);
        }
        Value::List(values) => {
            tagged(LIST, values.len() as u64);
            for value in values.iter() {
                pack_value(value, buffer);
            }
        }
    }
}

fn pack_text(text: &str, buffer: &mut Vec<u8>) {
    buffer.extend((text.len() as u64).to_ne_bytes());
    buffer.extend(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(bytes: &[u8]) -> Option<Args> {
        let mut args = Args::NONE;
        PackedArgs(bytes).unpack_into(&mut args).map(|()| args)
    }

    #[test]
    fn every_kind_of_value_comes_back_and_cut_bytes_are_refused() {
        let scalars = [Value::Unsigned(u64::MAX), Value::Signed(i64::MIN), Value::Float(f64::NAN), Value::Bool(true)];
        let value = Value::List([Value::List(scalars.into()), Value::List([].into()), Value::Text("é".into())].into());
        let mut buffer = Vec::new();
        let PackedArgs(bytes) = PackedArgs::new(&[("all", value.clone())], &mut buffer);
        assert_eq!(unpack(bytes), Some(Args::from_iter([("all".into(), value)])));
        for len in 1..bytes.len() {
            assert_eq!(unpack(&bytes[..len]), None, "{len} bytes");
        }
    }

    #[test]
    fn lists_nest_only_so_deep() {
        for (depth, is_read) in [(MAX_LIST_DEPTH, true), (MAX_LIST_DEPTH + 1, false)] {
            let value = (0..depth).fold(Value::Bool(true), |inner, _| Value::List([inner].into()));
            assert_eq!(unpack(PackedArgs::new(&[("deep", value)], &mut Vec::new()).0).is_some(), is_read);
        }
    }
}
