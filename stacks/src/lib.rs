//! The calling thread's stack, native and Python, in two steps: a [`Capturer`] takes it as a few hundred bytes on
//! the program's thread, and a [`Resolver`] names its frames on another. A recording passes only an id between the
//! two, which a [`Catalog`] turns into what the trace holds.
//!
//! ```
//! use gputrace_stacks::{Capturer, Options};
//!
//! let capturer = Capturer::new(Options { native: true, python: true });
//! let raw = capturer.capture(|bytes| bytes.to_vec());
//! for frame in capturer.resolver().resolve(&raw) {
//!     println!("{} in {}", frame.function, frame.file);
//! }
//! ```

mod cache;
mod capture;
mod catalog;
mod derived;
mod elf;
mod frame;
mod function_names;
mod generated;
mod hidden;
pub mod host;
mod interner;
mod memo;
mod memory;
mod module;
mod modules;
mod native;
mod operator;
mod overloads;
mod python;
mod raw;
mod resolve;
mod symbols;
mod walk;

pub use capture::{Capturer, Options};
pub use catalog::Catalog;
pub use derived::Context;
pub use frame::{FrameKind, LEFT_OUT, MAX_FRAMES, ResolvedFrame};
pub use memo::StackMemo;
pub use modules::{ModuleId, Modules};
pub use resolve::Resolver;
