//! Walks the outer levels of a JSON text of any size, and has serde_json parse the small values inside.

use std::io::{self, Read};

use serde::Deserialize;

use super::repair;

const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_NESTING: usize = 2048;
/// After this many events that cannot be read, the rest is given up.
const MAX_DAMAGED: u64 = 100;
const DIGITS_OF_A_DATE: usize = 19;
const READ_BYTES: usize = 512 << 10;
/// With this much at hand, nearly every event parses at the first try.
const READY_BYTES: usize = 32 << 10;

pub enum Stop {
    /// The text ended between two values.
    Unclosed,
    /// It ended inside one.
    Cut,
    Malformed,
    Limit(String),
    Io(io::Error),
}

type Result<T> = std::result::Result<T, Stop>;

pub struct JsonStream<'a> {
    input: &'a mut dyn Read,
    buffer: Vec<u8>,
    at: usize,
    /// The bytes that came before the buffer's.
    passed: u64,
    ended: bool,
    /// Records that were stepped over.
    damaged: u64,
}

/// Parses the value that `text` begins with, gives it to `take`, and returns its length.
#[inline]
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str, take: impl FnOnce(T) -> Option<()>) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    take(values.next()?.ok()?)?;
    Some(values.byte_offset())
}

/// Whether a value is sure to be within the limit on nesting.
#[inline]
pub fn is_shallow(value: &str) -> bool {
    value.len() <= 2 * MAX_NESTING || value.bytes().filter(|byte| matches!(byte, b'{' | b'[')).count() <= MAX_NESTING
}

impl<'a> JsonStream<'a> {
    pub fn new(input: &'a mut dyn Read) -> Self {
        Self { input, buffer: Vec::new(), at: 0, passed: 0, ended: false, damaged: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    pub fn damaged_records(&self) -> u64 {
        self.damaged
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        loop {
            match self.buffer.get(self.at).copied() {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(byte),
                None if self.fill()? => {}
                None => return Err(Stop::Unclosed),
            }
        }
    }

    pub fn end(&mut self) -> Result<()> {
        match self.peek() {
            Err(Stop::Unclosed) => Ok(()),
            Err(stop) => Err(stop),
            Ok(_) => Err(Stop::Malformed),
        }
    }

    /// `member` has to read or skip each value.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.sequence(b'{', b'}', |json| {
            let key: String = json.value()?.ok_or(Stop::Malformed)?;
            json.expect(b':').map_err(cut)?;
            json.peek().map_err(cut)?;
            member(json, &key)
        })
    }

    /// `element` has to read or skip each one.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(b'[', b']', element)
    }

    /// An array of objects. `take` uses [`parse`] on each, and is tried again on a repaired copy of one that it
    /// refuses. One that it refuses twice counts as damaged. Elements of other kinds are skipped.
    pub fn records(&mut self, mut take: impl FnMut(&str) -> Option<usize>) -> Result<()> {
        self.records_in_bulk(&mut take, |_, _| 0, |take, text| take(text))
    }

    /// As [`Self::records`], but each new stretch of text first goes to `take_many`. That returns the length of the
    /// records that it has taken from its start, which are all [shallow](is_shallow).
    pub fn records_in_bulk<T>(
        &mut self,
        taker: &mut T,
        take_many: impl Fn(&mut T, &str) -> usize,
        take: impl Fn(&mut T, &str) -> Option<usize>,
    ) -> Result<()> {
        // A copy of what lies ahead, checked as UTF-8 at once. Checking each string by itself is a tenth of an import.
        let mut text = String::new();
        let mut text_offset = 0;
        self.array(|json| {
            if json.peek()? != b'{' {
                return json.skip();
            }
            if json.rest().len() < READY_BYTES {
                json.fill()?;
            }
            if json.offset() + READY_BYTES as u64 > text_offset + text.len() as u64 {
                text.clear();
                text.push_str(valid_start(json.rest()));
                text_offset = json.offset();
                if let len @ 1.. = take_many(taker, &text) {
                    json.at += len;
                    return Ok(());
                }
            }
            match take(taker, &text[(json.offset() - text_offset) as usize..]) {
                Some(len) if len <= 2 * MAX_NESTING => json.at += len,
                Some(_) => json.at += json.measure(true)?,
                None => json.take_repaired(&mut |text| take(taker, text))?,
            }
            Ok(())
        })
    }

    /// `None` if the value is not a `T`.
    pub fn value<T: for<'de> Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        let len = self.measure(true)?;
        let value = serde_json::from_slice(&repair::repaired(&self.rest()[..len])).ok();
        self.at += len;
        Ok(value)
    }

    pub fn skip(&mut self) -> Result<()> {
        let len = self.measure(false)?;
        self.at += len;
        Ok(())
    }

    /// Accepts a comma too many, as Chrome does.
    fn sequence(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        loop {
            match self.peek()? {
                b',' => self.at += 1,
                byte if byte == close => return self.expect(close),
                _ => item(self)?,
            }
        }
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek()? != byte {
            return Err(Stop::Malformed);
        }
        self.at += 1;
        Ok(())
    }

    #[cold]
    fn take_repaired(&mut self, take: &mut impl FnMut(&str) -> Option<usize>) -> Result<()> {
        let measured = match self.measure(true) {
            Ok(len) if take(&String::from_utf8_lossy(&repair::repaired(&self.rest()[..len]))).is_some() => {
                self.at += len;
                return Ok(());
            }
            // A stray quote makes all that follows look like one long value.
            Err(stop) if !matches!(stop, Stop::Cut) && self.rest().len() <= MAX_VALUE_BYTES => return Err(stop),
            measured => measured,
        };
        let near = &self.rest()[..self.rest().len().min(READ_BYTES)];
        self.at += match (measured, repair::end_of_record(near)) {
            (Ok(len), guess) => guess.map_or(len, |guess| guess.min(len)),
            (Err(stop), guess) => guess.ok_or(stop)?,
        };
        self.damaged += 1;
        if self.damaged < MAX_DAMAGED { Ok(()) } else { Err(Stop::Malformed) }
    }

    /// The length of the next value, by its brackets and quotes alone. Unless it is to be kept, all but its last
    /// part is let go, and the length is that part's.
    fn measure(&mut self, keep: bool) -> Result<usize> {
        if matches!(self.peek()?, b'}' | b']' | b':' | 0) {
            return Err(Stop::Malformed);
        }
        let mut len = 0;
        let mut depth = 0;
        let mut in_string = false;
        let mut escaped = false;
        loop {
            while let Some(&byte) = self.rest().get(len) {
                len += 1;
                match byte {
                    _ if escaped => escaped = false,
                    b'"' => in_string = !in_string,
                    b'\\' if in_string => escaped = true,
                    _ if in_string => {}
                    b'{' | b'[' if depth == MAX_NESTING => {
                        return Err(Stop::Limit(format!("values nested more than {MAX_NESTING} deep")));
                    }
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' | b',' if depth == 0 => return Ok(len - 1),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                if depth == 0 && !in_string && matches!(byte, b'"' | b'}' | b']') {
                    return Ok(len);
                }
            }
            if !keep {
                self.at += len;
                len = 0;
            } else if len > MAX_VALUE_BYTES {
                return Err(Stop::Limit(format!("an event or a string of more than {} MiB", MAX_VALUE_BYTES >> 20)));
            }
            if !self.fill()? {
                // A number is known to be whole only by what follows it, or by being as long as any.
                let is_followed = self.buffer.last().is_some_and(u8::is_ascii_whitespace);
                let is_whole = depth == 0 && !in_string && (is_followed || len >= DIGITS_OF_A_DATE);
                return if is_whole { Ok(len) } else { Err(Stop::Cut) };
            }
        }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    /// Returns whether anything was added.
    fn fill(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.buffer.drain(..self.at);
        self.passed += self.at as u64;
        self.at = 0;
        self.buffer.reserve(READ_BYTES);
        let read = (&mut *self.input).take(READ_BYTES as u64).read_to_end(&mut self.buffer).map_err(Stop::Io)?;
        self.ended = read < READ_BYTES;
        Ok(read > 0)
    }
}

fn valid_start(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_else(|error| str::from_utf8(&bytes[..error.valid_up_to()]).unwrap_or_default())
}

fn cut(stop: Stop) -> Stop {
    if let Stop::Unclosed = stop { Stop::Cut } else { stop }
}
