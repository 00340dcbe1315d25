//! A slice's detail from its built-in arguments.

use std::sync::Arc;

use gputrace_core::{
    Annotation, Call, Capture, CorrelationId, Counters, Detail, Frame, GraphNode, HostSample, KernelShape, Memcpy, Op,
    OpKind, Payload, Queue, Stack, Text, Unsampled,
};

use super::convert::to_model;
use super::counters::{self, Instruction};
use super::keys::Key;
use super::names::{CallClass, Category, Direction, LossReason, MemoryKind, Phase, ThreadState};

#[derive(Clone, Copy, Debug)]
pub enum ArgValue<'a> {
    Number(Payload),
    Text(&'a Text),
}

/// The built-in arguments found on one slice.
#[derive(Debug)]
pub struct FoundArgs<'a> {
    by_key: [Option<ArgValue<'a>>; Key::COUNT],
    /// Those whose name is no key.
    counters: Vec<(&'a Text, ArgValue<'a>)>,
}

impl Default for FoundArgs<'_> {
    #[inline]
    fn default() -> Self {
        Self { by_key: [None; Key::COUNT], counters: Vec::new() }
    }
}

impl<'a> FoundArgs<'a> {
    /// `key` is that of `name`, if it has one.
    #[inline]
    pub fn add(&mut self, name: &'a Text, key: Option<Key>, value: ArgValue<'a>) {
        match key {
            Some(key) => self.by_key[key as usize] = Some(value),
            None => self.counters.push((name, value)),
        }
    }

    /// `None` if something that the category requires is missing. `arrow` is whether the slice has a flow. Many
    /// slices share a stack or a capture, so the reader makes each once, with [`Self::stack`] or [`Self::capture`].
    pub fn detail(
        &self,
        category: Category,
        arrow: bool,
        stack: Option<Arc<Stack>>,
        capture: Option<Arc<Capture>>,
    ) -> Option<Detail> {
        let kind = match category {
            Category::Kernel => OpKind::Kernel(self.shape()?),
            Category::Memcpy => OpKind::Memcpy(self.memcpy()?),
            Category::Memset => OpKind::Memset { bytes: self.unsigned(Key::Bytes)?, value: self.unsigned(Key::Value)? },
            Category::Graph => OpKind::Graph,
            Category::Api => return self.call(arrow, stack).map(Detail::Call),
            Category::Range => return Some(Detail::Range(self.annotation())),
            Category::GpuRange => return Some(Detail::GpuRange(self.annotation())),
            Category::Mark => return Some(Detail::Mark(self.annotation())),
            Category::Host => return self.host_sample(stack).map(Detail::Host),
            Category::Lost => {
                let reason = LossReason::from_name(self.text(Key::Reason)?)?.into();
                return Some(Detail::Lost { reason, count: self.unsigned(Key::Count)? });
            }
            _ => return Some(Detail::Other { category: category.into() }),
        };
        let mut counters = None;
        if !self.counters.is_empty() {
            let measured = self.counters()?;
            if measured.passes > 0 {
                counters = Some(Arc::new(measured));
            }
        }
        Some(Detail::Op(Op {
            kind,
            correlation: CorrelationId(self.unsigned(Key::Correlation)?),
            graph: self.pair(Key::Graph, Key::Node).map(|[graph, node]| GraphNode { graph, node }),
            capture,
            arrow,
            counters,
        }))
    }

    pub fn stack(&self, frames: Vec<Arc<Frame>>) -> Stack {
        Stack {
            frames,
            operator: self.text(Key::Operator).cloned(),
            autograd_node: self.text(Key::AutogradNode).cloned(),
            phase: self.text(Key::Phase).and_then(|name| Phase::from_name(name)).map(Into::into),
        }
    }

    pub fn capture(&self, stack: Option<Arc<Stack>>) -> Option<Capture> {
        Some(Capture { ranges: serde_json::from_str(self.text(Key::CapturedIn)?).ok()?, stack })
    }

    #[inline]
    pub fn text(&self, key: Key) -> Option<&'a Text> {
        match self.by_key[key as usize]? {
            ArgValue::Text(text) => Some(text),
            ArgValue::Number(_) => None,
        }
    }

    #[inline]
    fn call(&self, arrow: bool, stack: Option<Arc<Stack>>) -> Option<Call> {
        Some(Call {
            class: CallClass::from_name(self.text(Key::Class)?)?.into(),
            correlation: CorrelationId(self.unsigned(Key::Correlation)?),
            kernel: self.text(Key::Kernel).cloned(),
            queue: self.pair(Key::Device, Key::Stream).map(|[device, stream]| Queue { device, stream }),
            bytes: self.unsigned(Key::Bytes),
            error: self.text(Key::Status).cloned(),
            ops: self.unsigned(Key::Ops).unwrap_or(0),
            unsampled: self.unsampled(),
            arrow,
            stack,
        })
    }

    #[inline]
    fn unsampled(&self) -> Option<Unsampled> {
        self.number(Key::Unsampled)?;
        Some(if let Some(blocks) = self.unsigned(Key::Blocks) {
            Unsampled::Kernel { blocks }
        } else if let Some(graph) = self.unsigned(Key::Graph) {
            Unsampled::Replay { graph }
        } else if let Some(direction) = self.text(Key::Direction).and_then(|name| Direction::from_name(name)) {
            Unsampled::Memcpy { direction: direction.into(), pageable: self.unsigned(Key::Pageable) == Some(1u8) }
        } else {
            Unsampled::Memset
        })
    }

    fn host_sample(&self, stack: Option<Arc<Stack>>) -> Option<HostSample> {
        Some(HostSample {
            state: ThreadState::from_name(self.text(Key::State)?)?.into(),
            stack,
            holder: self.text(Key::Holder).cloned(),
            holder_line: self.text(Key::HolderLine).cloned(),
        })
    }

    fn annotation(&self) -> Annotation {
        Annotation {
            domain: self.text(Key::Domain).cloned(),
            payload: self.number(Key::Payload),
            args: self.text(Key::Args).cloned(),
        }
    }

    fn memcpy(&self) -> Option<Memcpy> {
        Some(Memcpy {
            bytes: self.unsigned(Key::Bytes)?,
            direction: Direction::from_name(self.text(Key::Direction)?)?.into(),
            source: MemoryKind::from_name(self.text(Key::Source)?)?.into(),
            destination: MemoryKind::from_name(self.text(Key::Destination)?)?.into(),
            peers: self.pair(Key::SourceDevice, Key::DestinationDevice),
        })
    }

    fn shape(&self) -> Option<KernelShape> {
        Some(KernelShape {
            grid: self.dimensions(Key::Grid)?,
            block: self.dimensions(Key::Block)?,
            cluster: self.dimensions(Key::Cluster)?,
            registers: self.unsigned(Key::Registers)?,
            scalar_registers: self.unsigned(Key::ScalarRegisters).unwrap_or(0),
            static_shared_bytes: self.unsigned(Key::StaticShared).unwrap_or(0),
            dynamic_shared_bytes: self.unsigned(Key::DynamicShared).unwrap_or(0),
            local_bytes: self.unsigned(Key::Local).unwrap_or(0),
            occupancy: match self.number(Key::Occupancy) {
                Some(Payload::Float(bits)) => Some((f64::from_bits(bits) * 100.0 + 0.5) as u16),
                _ => None,
            },
        })
    }

    /// The timing, the bound and the stalls are not read, because they follow from the rest.
    #[cold]
    fn counters(&self) -> Option<Counters> {
        let mut measured = Counters::default();
        for &(name, value) in &self.counters {
            match (&**name, value) {
                (counters::PASSES, ArgValue::Number(Payload::Unsigned(passes))) => {
                    measured.passes = passes.try_into().ok()?;
                }
                (counters::INSTRUCTIONS, ArgValue::Text(json)) => {
                    measured.instructions = to_model(serde_json::from_str::<Vec<Instruction>>(json).ok()?);
                }
                (_, ArgValue::Number(Payload::Float(bits))) if f64::from_bits(bits).is_finite() => {
                    measured.values.push((name.clone(), f64::from_bits(bits)));
                }
                _ => {}
            }
        }
        Some(measured)
    }

    /// From a text such as `256,1,1`.
    fn dimensions(&self, key: Key) -> Option<[u32; 3]> {
        let mut sizes = [0u32; 3];
        let Some(text) = self.text(key) else { return Some(sizes) };
        let mut axis = 0;
        for byte in text.bytes() {
            if byte.is_ascii_digit() {
                let size = sizes.get_mut(axis)?;
                *size = size.checked_mul(10)?.checked_add((byte - b'0').into())?;
            } else {
                axis += 1;
            }
        }
        Some(sizes)
    }

    fn pair(&self, first: Key, second: Key) -> Option<[u32; 2]> {
        Some([self.unsigned(first)?, self.unsigned(second)?])
    }

    fn number(&self, key: Key) -> Option<Payload> {
        match self.by_key[key as usize]? {
            ArgValue::Number(number) => Some(number),
            ArgValue::Text(_) => None,
        }
    }

    fn unsigned<T: TryFrom<u64>>(&self, key: Key) -> Option<T> {
        match self.number(key)? {
            Payload::Unsigned(value) => value.try_into().ok(),
            _ => None,
        }
    }
}
