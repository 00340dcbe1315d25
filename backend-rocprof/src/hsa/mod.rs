//! The HSA runtime's C interface. Tests check each offset and constant against AMD's headers.

pub mod api;
pub mod handlers;
pub mod loader;
pub mod packet;
pub mod signal;
pub mod sys;
pub mod table;
