//! An event's `args`: those that the model has a place for, and the rest.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::scalar::{Name, Scalar};

#[derive(Default)]
pub struct Args<'a> {
    pub correlation: Scalar<'a>,
    pub device: Scalar<'a>,
    pub stream: Scalar<'a>,
    pub grid: Scalar<'a>,
    pub block: Scalar<'a>,
    pub registers: Scalar<'a>,
    pub shared: Scalar<'a>,
    pub graph: Scalar<'a>,
    pub node: Scalar<'a>,
    pub bytes: Scalar<'a>,
    pub size: Scalar<'a>,
    pub from_device: Scalar<'a>,
    pub to_device: Scalar<'a>,
    pub name: Scalar<'a>,
    pub real_name: Scalar<'a>,
    pub device_type: Scalar<'a>,
    pub device_id: Scalar<'a>,
    pub reserved: Scalar<'a>,
    /// As JSON text.
    pub unsampled: Option<&'a str>,
    /// Each name, and its value as JSON text.
    pub custom: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Args<'a> {
    #[inline]
    fn field(&mut self, name: &str) -> Option<&mut Scalar<'a>> {
        Some(match name {
            "correlation" => &mut self.correlation,
            "device" => &mut self.device,
            "stream" => &mut self.stream,
            "grid" => &mut self.grid,
            "block" => &mut self.block,
            "registers per thread" => &mut self.registers,
            "shared memory" => &mut self.shared,
            "graph id" => &mut self.graph,
            "graph node id" => &mut self.node,
            "bytes" => &mut self.bytes,
            "size" => &mut self.size,
            "fromDevice" => &mut self.from_device,
            "toDevice" => &mut self.to_device,
            "name" => &mut self.name,
            "real name" => &mut self.real_name,
            "Device Type" => &mut self.device_type,
            "Device Id" => &mut self.device_id,
            "Total Reserved" => &mut self.reserved,
            _ => return None,
        })
    }
}

/// Serial numbers, addresses and times differ from event to event, so they would take more memory than all else.
/// `cbid` and the bandwidth only say again what the name and the size do.
#[inline]
fn is_dropped(name: &str) -> bool {
    matches!(
        name,
        "External id"
            | "external id"
            | "external ts"
            | "Ev Idx"
            | "Profiler Event Index"
            | "Record function id"
            | "Sequence number"
            | "Fwd thread id"
            | "Python id"
            | "Python parent id"
            | "wait_on_cuda_event_record_corr_id"
            | "wait_on_cuda_event_id"
            | "queued"
            | "src"
            | "dst"
            | "ptr"
            | "cbid"
            | "cid"
            | "memory bandwidth (GB/s)"
    )
}

impl<'de: 'a, 'a> Deserialize<'de> for Args<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ArgsVisitor)
    }
}

struct ArgsVisitor;

impl<'de> Visitor<'de> for ArgsVisitor {
    type Value = Args<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Args::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        while let Some(IgnoredAny) = elements.next_element()? {}
        Ok(Args::default())
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut args = Args::default();
        while let Some(Name(name)) = members.next_key()? {
            if let Some(field) = args.field(&name) {
                if !field.is_missing() {
                    return Err(A::Error::custom("an argument is given twice"));
                }
                *field = members.next_value()?;
            } else if name == "unsampled" {
                args.unsampled = Some(members.next_value::<&RawValue>()?.get());
            } else if is_dropped(&name) {
                members.next_value::<IgnoredAny>()?;
            } else {
                args.custom.push((name, members.next_value::<&RawValue>()?.get()));
            }
        }
        Ok(args)
    }
}
