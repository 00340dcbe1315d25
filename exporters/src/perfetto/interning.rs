//! A segment's tables of strings, and a slice's arguments in terms of them.

use foldhash::HashMap;
use gputrace_core::{Capture, KernelShape, Payload, Stack, Text};
use gputrace_format::args::{self, Key, Sink};
use gputrace_format::fields::{arg, event, interned};
use gputrace_format::origin;
use gputrace_format::wire::Writer;

use super::callstacks::Callstacks;

#[derive(Default)]
pub struct Table {
    by_content: HashMap<Box<str>, u64>,
    /// Spares hashing a long name. The addresses belong to the batch being encoded, which outlives the table.
    by_address: HashMap<(usize, usize), u64>,
    /// Slices come track by track, so most have the category of the one before.
    last: Option<((usize, usize), u64)>,
}

impl Table {
    fn word(&mut self, field: u32, text: &str, additions: &mut Writer) -> u64 {
        if let Some(&iid) = self.by_content.get(text) {
            return iid;
        }
        let iid = self.by_content.len() as u64 + 1;
        self.by_content.insert(text.into(), iid);
        additions.message(field, |entry| {
            entry.uint(interned::IID, iid);
            entry.bytes(interned::TEXT, text.as_bytes());
        });
        iid
    }

    /// `text` is static, or belongs to the batch.
    #[inline]
    pub fn lasting(&mut self, field: u32, text: &str, additions: &mut Writer) -> u64 {
        let address = (text.as_ptr() as usize, text.len());
        if let Some((_, iid)) = self.last.filter(|last| last.0 == address) {
            return iid;
        }
        let iid = self.by_address.get(&address).copied().unwrap_or_else(|| self.add_lasting(field, text, additions));
        self.last = Some((address, iid));
        iid
    }

    #[cold]
    fn add_lasting(&mut self, field: u32, text: &str, additions: &mut Writer) -> u64 {
        let iid = self.word(field, text, additions);
        self.by_address.insert((text.as_ptr() as usize, text.len()), iid);
        iid
    }
}

/// Zero for a key that is yet to be stated.
struct KeyIids([u64; Key::NAMES.len()]);

impl Default for KeyIids {
    fn default() -> Self {
        Self([0; Key::NAMES.len()])
    }
}

#[derive(Default)]
pub struct Strings {
    /// Entries that the file has yet to be told of.
    pub additions: Writer,
    categories: Table,
    names: Table,
    arg_names: Table,
    arg_strings: Table,
    keys: KeyIids,
    shapes: HashMap<KernelShape, Vec<u8>>,
    callstacks: Callstacks,
    /// Stacks and captures as they were encoded, by their addresses in the batch.
    origins: HashMap<usize, Vec<u8>>,
}

impl Strings {
    #[inline]
    pub fn category(&mut self, name: &'static str) -> u64 {
        self.categories.lasting(interned::CATEGORIES, name, &mut self.additions)
    }

    /// `name` is static, or belongs to the batch.
    #[inline]
    pub fn name(&mut self, name: &str) -> u64 {
        self.names.lasting(interned::NAMES, name, &mut self.additions)
    }

    fn arg_name(&mut self, name: &str) -> u64 {
        self.arg_names.word(interned::ARG_NAMES, name, &mut self.additions)
    }

    #[inline]
    fn key(&mut self, key: Key) -> u64 {
        if self.keys.0[key as usize] == 0 {
            self.keys.0[key as usize] = self.arg_name(Key::NAMES[key as usize]);
        }
        self.keys.0[key as usize]
    }
}

/// Appends arguments to a track event.
pub struct Args<'a> {
    pub event: &'a mut Writer,
    pub strings: &'a mut Strings,
}

impl Args<'_> {
    pub fn named_text(&mut self, name: &str, value: &str) {
        let name = self.strings.arg_name(name);
        let value = self.strings.arg_strings.word(interned::ARG_STRINGS, value, &mut self.strings.additions);
        self.put(name, arg::STRING_IID, value);
    }

    pub fn named_number(&mut self, name: &str, value: u64) {
        let name = self.strings.arg_name(name);
        self.put(name, arg::UNSIGNED, value);
    }

    #[inline(never)]
    fn origin<T>(&mut self, origin: &T, write: impl FnOnce(&T, &mut Self)) {
        let address = std::ptr::from_ref(origin) as usize;
        if let Some(encoded) = self.strings.origins.get(&address) {
            return self.event.0.extend_from_slice(encoded);
        }
        let start = self.event.0.len();
        write(origin, self);
        self.strings.origins.insert(address, self.event.0[start..].to_vec());
    }

    #[inline(always)]
    fn put(&mut self, name: u64, field: u32, value: u64) {
        let start = self.event.open_message(event::ARG);
        self.event.uint(arg::NAME_IID, name);
        if field == arg::FLOAT {
            self.event.fixed64(field, value)
        } else {
            self.event.uint(field, value)
        }
        self.event.close_message(start);
    }
}

impl Sink for Args<'_> {
    #[inline(always)]
    fn number(&mut self, key: Key, value: Payload) {
        let name = self.strings.key(key);
        match value {
            Payload::Unsigned(value) => self.put(name, arg::UNSIGNED, value),
            Payload::Signed(value) => self.put(name, arg::SIGNED, value as u64),
            Payload::Float(bits) => self.put(name, arg::FLOAT, bits),
        }
    }

    fn word(&mut self, key: Key, value: &str) {
        let name = self.strings.key(key);
        let value = self.strings.arg_strings.word(interned::ARG_STRINGS, value, &mut self.strings.additions);
        self.put(name, arg::STRING_IID, value);
    }

    #[inline]
    fn text(&mut self, key: Key, value: &Text) {
        let name = self.strings.key(key);
        let value = self.strings.arg_strings.lasting(interned::ARG_STRINGS, value, &mut self.strings.additions);
        self.put(name, arg::STRING_IID, value);
    }

    fn other(&mut self, name: &Text, value: u64) {
        self.named_number(name, value);
    }

    fn figure(&mut self, name: &str, value: f64) {
        let name = self.strings.arg_name(name);
        self.put(name, arg::FLOAT, value.to_bits());
    }

    fn remark(&mut self, name: &str, value: &str) {
        self.named_text(name, value);
    }

    #[inline]
    fn shape(&mut self, shape: &KernelShape) {
        if let Some(encoded) = self.strings.shapes.get(shape) {
            return self.event.0.extend_from_slice(encoded);
        }
        let start = self.event.0.len();
        args::write_shape(shape, self);
        self.strings.shapes.insert(*shape, self.event.0[start..].to_vec());
    }

    fn stack(&mut self, stack: &Stack) {
        self.origin(stack, |stack, args| {
            origin::write_stack(stack, args);
            let iid = args.strings.callstacks.add(stack, &mut args.strings.additions);
            args.event.uint(event::CALLSTACK_IID, iid);
        });
    }

    fn capture(&mut self, capture: &Capture) {
        self.origin(capture, origin::write_capture);
    }
}
