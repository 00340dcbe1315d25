//! The arguments for which torch.profiler has no spelling keep ours.

use gputrace_core::{KernelShape, Payload, Text};
use gputrace_format::args::{self, Key, Sink};
use serde_json::{Value, json};

/// Text that ends inside an open object.
pub struct Arguments<'a>(pub &'a mut Vec<u8>);

impl Arguments<'_> {
    fn put(&mut self, name: &str, value: impl Into<Value>) {
        let comma = if self.0.ends_with(b"{") { "" } else { ", " };
        self.0.extend(format!("{comma}{}: {}", json!(name), value.into()).bytes());
    }
}

impl Sink for Arguments<'_> {
    fn number(&mut self, key: Key, value: Payload) {
        let name = Key::NAMES[key as usize];
        match value {
            Payload::Unsigned(value) => self.put(name, value),
            Payload::Signed(value) => self.put(name, value),
            Payload::Float(bits) => self.put(name, f64::from_bits(bits)),
        }
    }

    fn word(&mut self, key: Key, value: &str) {
        self.put(Key::NAMES[key as usize], value);
    }

    fn text(&mut self, key: Key, value: &Text) {
        self.word(key, value);
    }

    fn other(&mut self, name: &Text, value: u64) {
        self.put(name, value);
    }

    fn figure(&mut self, name: &str, value: f64) {
        self.put(name, value);
    }

    fn remark(&mut self, name: &str, value: &str) {
        self.put(name, value);
    }

    fn shape(&mut self, shape: &KernelShape) {
        args::write_shape(shape, self);
    }
}
