//! Makes whole traces of files that their own writer has not finished.

mod excerpt;
mod notices;
mod salvage;

pub use excerpt::{Stretch, excerpt};
pub use notices::add_notices;
pub use salvage::{Interruption, UnfinishedTrace, salvage};
