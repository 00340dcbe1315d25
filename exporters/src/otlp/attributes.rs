//! The attributes of a process and of a slice.

use foldhash::HashSet;
use gputrace_core::{self as model, Args, Payload, Process, Slice, Text};
use gputrace_format::v1::{self, ArgSink, Key};

use crate::arg_names::shown_name;

const PREFIX: &str = "gputrace.";

pub enum Value {
    Text(Text),
    Bool(bool),
    Int(i64),
    Double(f64),
    Array(Vec<Value>),
}

pub type Attributes = Vec<(String, Value)>;

pub fn of_process(process: &Process) -> Attributes {
    let mut attributes = vec![
        ("service.name".into(), Value::Text(process.name.as_str().into())),
        ("process.pid".into(), Value::Int(process.pid.into())),
    ];
    if !process.host.is_empty() {
        attributes.push(("host.name".into(), Value::Text(process.host.as_str().into())));
    }
    if let Some(rank) = process.rank {
        attributes.push(("gputrace.rank".into(), Value::Int(rank.into())));
    }
    if let Some(one_in) = process.sampled_one_in {
        attributes.push(("gputrace.sampled_one_in".into(), Value::Int(one_in.into())));
    }
    attributes
}

pub fn of_slice(slice: &Slice) -> Attributes {
    let mut attributes = SliceAttributes(Vec::new());
    attributes.named_text("category", slice.category().name());
    if let Some(thread) = slice.track.thread() {
        attributes.0.push(("thread.id".into(), Value::Int(thread.0.into())));
    }
    if let Some(queue) = slice.track.queue() {
        attributes.unsigned(Key::Device, queue.device);
        attributes.unsigned(Key::Stream, queue.stream);
    }
    v1::write_args(slice, &mut attributes);
    if !slice.args.is_empty() {
        attributes.add_custom(&slice.args);
    }
    attributes.0
}

struct SliceAttributes(Attributes);

impl SliceAttributes {
    fn add(&mut self, name: &str, value: Value) {
        self.0.push((format!("{PREFIX}{name}"), value));
    }

    fn add_custom(&mut self, args: &Args) {
        let mut names: HashSet<String> =
            self.0.iter().filter_map(|(key, _)| key.strip_prefix(PREFIX)).map(Into::into).collect();
        for (position, (name, value)) in args.iter().enumerate() {
            let name = shown_name(name, position, |name| names.insert(name.into()));
            self.add(&name, custom_value(value));
        }
    }
}

fn custom_value(value: &model::Value) -> Value {
    match value {
        // OTLP's integers are signed, and a double would lose the last digits of an address or a hash.
        model::Value::Unsigned(number) => match i64::try_from(*number) {
            Ok(number) => Value::Int(number),
            Err(_) => Value::Text(number.to_string().into()),
        },
        model::Value::Signed(number) => Value::Int(*number),
        model::Value::Float(number) => Value::Double(*number),
        model::Value::Bool(flag) => Value::Bool(*flag),
        model::Value::Text(text) => Value::Text(text.clone()),
        model::Value::List(values) => Value::Array(values.iter().map(custom_value).collect()),
    }
}

impl ArgSink for SliceAttributes {
    fn number(&mut self, key: Key, value: Payload) {
        self.named_number(key.name(), value);
    }

    fn text(&mut self, key: Key, value: &str) {
        self.named_text(key.name(), value);
    }

    fn named_number(&mut self, name: &str, value: Payload) {
        let value = match value {
            Payload::Unsigned(number) => number.try_into().map_or(Value::Double(number as f64), Value::Int),
            Payload::Signed(number) => Value::Int(number),
            Payload::Float(bits) => Value::Double(f64::from_bits(bits)),
        };
        self.add(name, value);
    }

    fn named_text(&mut self, name: &str, value: &str) {
        self.add(name, Value::Text(value.into()));
    }

    fn shared_text(&mut self, key: Key, value: &Text) {
        self.add(key.name(), Value::Text(value.clone()));
    }
}
