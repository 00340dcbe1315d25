use std::fmt::Display;

/// A failure as the user reads it: what went wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}. {remedy}")]
#[non_exhaustive]
pub struct Error {
    /// The operation and the cause, with no full stop.
    pub problem: String,
    /// A whole sentence.
    pub remedy: String,
}

impl Error {
    /// `problem` has no full stop, and `remedy` is a whole sentence.
    pub fn new(problem: impl Display, remedy: impl Display) -> Self {
        Self { problem: problem.to_string(), remedy: remedy.to_string() }
    }
}

pub fn unreadable(name: impl Display, error: &std::io::Error) -> Error {
    Error::new(format!("cannot read {name}: {error}"), "Check the path and its permissions.")
}

/// What a call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;
