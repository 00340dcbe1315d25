//! Values as the file spells them, so that a number may be a string, and times stay exact.

use std::borrow::Cow;

use gputrace_core::{Text, to_text};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;

/// Times beyond this are damage. Two of them can still be added.
const MAX_NS: i64 = 1 << 62;

/// An object's key, which is copied only if it has an escape.
#[derive(Deserialize)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A field of any type, or a missing one.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Scalar<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Scalar<'a> {
    pub fn is_missing(self) -> bool {
        self.0.is_none()
    }

    /// Without its quotes, but still escaped.
    #[inline]
    pub fn raw(self) -> &'a str {
        let text = self.0.map_or("", RawValue::get);
        text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
    }

    pub fn text(self) -> Text {
        struct Lossy;
        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(to_text(bytes))
            }
        }
        // As bytes, because half a surrogate pair is an error otherwise.
        self.0.and_then(|raw| raw.deserialize_bytes(Lossy).ok()).unwrap_or_else(|| to_text(self.raw().as_bytes()))
    }

    #[inline]
    pub fn number<T: TryFrom<i64>>(self) -> Option<T> {
        scaled(self.raw(), 0)?.try_into().ok()
    }

    #[inline]
    pub fn microseconds_as_ns(self) -> Option<i64> {
        scaled(self.raw(), 3)
    }

    /// An array of up to three numbers.
    pub fn dimensions(self) -> [u32; 3] {
        let mut sizes = self.raw().split(',').map(|size| scaled(size.trim_matches(|c: char| !c.is_ascii_digit()), 0));
        let Some(x) = sizes.next().flatten() else { return [0; 3] };
        let y = sizes.next().flatten().unwrap_or(1);
        let z = sizes.next().flatten().unwrap_or(1);
        [x as u32, y as u32, z as u32]
    }
}

/// An owned whole number, however it is spelt. Zero if it is anything else.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Whole(pub u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let scalar = Scalar::deserialize(from)?;
        Ok(Self(scalar.raw().parse().ok().or_else(|| scalar.number()).unwrap_or(0)))
    }
}

/// The decimal number times ten to the `power`, rounded. A double would lose the nanoseconds of a date.
#[inline]
fn scaled(text: &str, mut power: i32) -> Option<i64> {
    let text = text.trim_ascii();
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text),
    };
    let mut digits = 0u64;
    let mut in_fraction = false;
    let mut has_digits = false;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if digits < u64::MAX / 10 => {
                digits = digits * 10 + u64::from(byte - b'0');
                has_digits = true;
                power -= i32::from(in_fraction);
            }
            b'0'..=b'9' => power += i32::from(!in_fraction),
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                power = power.checked_add(text[index + 1..].parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    let value = match 10u64.checked_pow(power.unsigned_abs()) {
        Some(factor) if power < 0 => digits / factor + u64::from(digits % factor >= factor / 2),
        None if power < 0 => 0,
        factor => digits.checked_mul(factor?)?,
    };
    if has_digits && value < MAX_NS as u64 { Some(sign * value as i64) } else { None }
}

#[cfg(test)]
mod tests {
    #[test]
    fn microseconds_become_exact_nanoseconds() {
        let cases = [
            ("1712867402348256.123", Some(1_712_867_402_348_256_123)),
            ("1.712867402348256e+15", Some(1_712_867_402_348_256_000)),
            ("2.0799999999999999999999999", Some(2080)),
            ("-5E-3", Some(-5)),
            (" 7 ", Some(7000)),
            ("1e-99", Some(0)),
            ("1e99", None),
            ("", None),
            ("0x10", None),
        ];
        assert_eq!(cases.map(|(text, _)| (text, super::scaled(text, 3))), cases);
    }
}
