//! A recording's folder, which the command line and the agents share.
//!
//! The [`Plan`] tells each process where to write its part. A [`Run`] is the folder as any command sees it: it finishes
//! the parts of dead processes, copies them for a dump, and joins them into the output. The recorder holds it
//! through a [`Keeper`], and a traced process writes there through a [`Client`].
#![forbid(unsafe_code)]

mod client;
mod destination;
pub mod drafts;
mod ended;
mod head_start;
mod host;
mod keeper;
mod messages;
mod outcome;
pub mod output;
mod parts;
mod pattern;
mod plan;
mod registry;
mod run;
mod server;
mod snapshot;
pub mod spools;
mod stale_spools;

pub use client::Client;
pub use host::process_exists;
pub use keeper::Keeper;
pub use outcome::Outcome;
pub use pattern::OutputPattern;
pub use plan::{PartInfo, Plan};
pub use run::Run;
pub use server::Server;
pub use snapshot::Moment;
pub use stale_spools::{remove_abandoned_folders, remove_stale_spools};
