//! The arguments of a launch, as the spool takes them. Each distinct set is spelt and packed once on a thread.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use gputrace_core::pytorch::{self, origin};
use gputrace_core::{PackedArgs, Value, to_text};
use gputrace_stacks::{ModuleId, Modules};

use super::inputs::Inputs;

/// They only save work, so they are simply forgotten at this many.
const MAX_KNOWN: usize = 4096;

/// Of an operator, with `--shapes`.
#[derive(Hash)]
pub struct Call<'a> {
    pub operator: &'a [u8],
    pub is_named_by_stack: bool,
    pub inputs: Inputs<'a>,
    /// Whether it has launched something before.
    pub continues: bool,
}

#[derive(Default)]
pub struct Descriptions {
    by_hash: HashMap<u64, Box<[u8]>>,
    /// As a sequence grows, each layer has the same new shapes.
    shapes: HashMap<Box<[i64]>, [Value; 2]>,
}

impl Descriptions {
    #[inline]
    pub fn of(&mut self, module: Option<(&Modules, ModuleId)>, call: Option<Call<'_>>) -> Option<PackedArgs<'_>> {
        if module.is_none() && call.is_none() {
            return None;
        }
        if self.by_hash.len() == MAX_KNOWN {
            self.by_hash.clear();
            self.shapes.clear();
        }
        let hash = FixedState::default().hash_one((module.map(|(_, id)| id.0), &call));
        let module = || module.map(|(modules, id)| modules.name(id));
        Some(PackedArgs::again(self.by_hash.entry(hash).or_insert_with(|| pack(module(), call, &mut self.shapes))))
    }
}

#[cold]
fn pack(module: Option<&str>, call: Option<Call<'_>>, shapes: &mut HashMap<Box<[i64]>, [Value; 2]>) -> Box<[u8]> {
    let mut args = Vec::new();
    if let Some(module) = module {
        args.push((origin::MODULE, Value::Text(module.into())));
    }
    if let Some(Call { operator, is_named_by_stack, inputs, continues }) = call {
        if !is_named_by_stack {
            args.push((origin::OPERATOR, Value::Text(to_text(operator))));
        }
        let spelt = shapes.entry(inputs.words.into()).or_insert_with(|| inputs.spell());
        args.extend([origin::SHAPES, origin::DTYPES].into_iter().zip(spelt.clone()));
        if str::from_utf8(operator).is_ok_and(pytorch::needs_scalars) {
            args.push((origin::SCALARS, inputs.spell_scalars()));
        }
        if continues {
            args.push((origin::CONTINUES, Value::Bool(true)));
        }
    }
    let mut buffer = Vec::new();
    PackedArgs::new(&args, &mut buffer);
    buffer.into()
}
