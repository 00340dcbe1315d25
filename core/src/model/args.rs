//! Open-ended facts about a slice, such as a tensor's shape or a collective's group.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Text;

#[derive(Clone, Debug)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Bool(bool),
    Text(Text),
    List(Arc<[Value]>),
}

/// Named values, in the order in which they were given. Most slices have none, and that costs one word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Args(Option<Arc<Vec<(Text, Value)>>>);

impl Args {
    pub const NONE: Self = Self(None);

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn iter(&self) -> std::slice::Iter<'_, (Text, Value)> {
        self.0.as_deref().map_or(&[][..], Vec::as_slice).iter()
    }

    /// Copies share it. While these live, no others have it.
    #[inline]
    pub fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |args| Arc::as_ptr(args).addr())
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(known, _)| **known == *name).map(|(_, value)| value)
    }

    /// Replaces any value of that name.
    pub fn set(&mut self, name: Text, value: Value) {
        let args = Arc::make_mut(self.0.get_or_insert_default());
        match args.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => args.push((name, value)),
        }
    }
}

impl FromIterator<(Text, Value)> for Args {
    #[inline]
    fn from_iter<I: IntoIterator<Item = (Text, Value)>>(args: I) -> Self {
        let args = Vec::from_iter(args);
        if args.is_empty() { Self::NONE } else { Self(Some(Arc::new(args))) }
    }
}

impl Value {
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(value) => Some(value),
            Self::Signed(value) => value.try_into().ok(),
            _ => None,
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Signed(value) => Some(value),
            _ => None,
        }
    }
}

/// Floats are compared by their bits, so that a NaN equals itself.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unsigned(a), Self::Unsigned(b)) => a == b,
            (Self::Signed(a), Self::Signed(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Unsigned(value) => value.hash(state),
            Self::Signed(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Bool(value) => value.hash(state),
            Self::Text(value) => value.hash(state),
            Self::List(values) => values.hash(state),
        }
    }
}
