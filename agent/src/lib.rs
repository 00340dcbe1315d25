//! What lives in the traced process: the entry points, the session and its writer.
//!
//! It is built twice: as the shared library that drivers and C programs load, and into the CLI and Rust programs.
//! The CLI uses [`Run`] to finish, copy and join the processes' traces.

mod alarms;
mod directory;
mod entry;
mod excerpt;
mod exit;
mod gate;
mod identity;
mod inbox;
pub mod injection;
mod ledger;
pub mod library;
mod mailbox;
mod names;
mod part;
mod pattern;
mod plan;
mod ring;
mod run;
mod salvage;
mod session;
mod spools;
mod stack_hook;
mod timeline;
mod writer;

pub use alarms::Alarm;
pub use excerpt::excerpt;
pub use inbox::Inbox;
pub use part::PartFile;
pub use pattern::OutputPattern;
pub use plan::{PartInfo, Plan};
pub use ring::Generations;
pub use run::{Outcome, Run, output};
pub use salvage::{Fate, Remains, salvage};
pub use spools::{process_exists, put_away_stale_spools};
pub use stack_hook::take_stacks;
pub use writer::Writer;
