//! Where in a model each GPU operation comes from: its module, its operator and that one's inputs.
//!
//! A recording has them on the operation. Other tools have them on ranges around its launch.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::pytorch::{self, origin};
use gputrace_core::{Args, Phase, Text, ThreadId, Value, xla};

use super::{LaunchSite, OpSource, ProcessTimeline, Span};
use crate::module_path::ModulePath;
use crate::shapes::Inputs;

/// How torch.profiler names the frame of a module.
const MODULE_FRAME: &str = "nn.Module: ";
const MAX_MODULE_DEPTH: usize = 64;

/// Counts from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OriginIndex(u32);

pub struct Origin {
    pub operator: Option<Text>,
    pub module: Option<ModulePath>,
    pub inputs: Option<Inputs>,
    /// As its scope tells it.
    pub phase: Option<Phase>,
    /// That call of the operator has launched something before.
    pub continues: bool,
}

#[derive(Default)]
pub struct OriginTable(Vec<Origin>);

impl OriginTable {
    #[inline]
    pub fn get(&self, index: OriginIndex) -> Option<&Origin> {
        self.0.get(index.0.checked_sub(1)? as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// An origin as a trace spells it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Spelling {
    operator: Option<Text>,
    module: Option<Text>,
    scope: Option<Text>,
    source_nodes: Option<Text>,
    shapes: Option<Value>,
    dtypes: Option<Value>,
    scalars: Option<Value>,
    continues: bool,
}

impl Spelling {
    #[inline]
    fn of(args: &Args) -> Self {
        let mut found = Self::default();
        for (name, value) in args.iter() {
            let text = || if let Value::Text(text) = value { Some(text.clone()) } else { None };
            match &**name {
                origin::OPERATOR => found.operator = text(),
                origin::MODULE => found.module = text(),
                origin::SCOPE => found.scope = text(),
                origin::SOURCE_NODES => found.source_nodes = text(),
                origin::SHAPES | "Input Dims" | "Input dims" => found.shapes = Some(value.clone()),
                origin::DTYPES | "Input type" => found.dtypes = Some(value.clone()),
                origin::SCALARS | "Concrete Inputs" => found.scalars = Some(value.clone()),
                origin::CONTINUES => found.continues = *value == Value::Bool(true),
                _ => {}
            }
        }
        found
    }

    fn read(&self) -> Origin {
        let inputs = |shapes| Inputs::read(shapes, self.dtypes.as_ref(), self.scalars.as_ref());
        Origin {
            operator: self.operator.clone(),
            module: ModulePath::new(self.module.as_deref(), self.scope.as_deref(), self.source_nodes.as_deref()),
            inputs: self.shapes.as_ref().and_then(inputs),
            phase: self.scope.as_deref().and_then(xla::phase),
            continues: self.continues,
        }
    }
}

/// An operator's or a module's range.
struct Call {
    start: u64,
    end: u64,
    /// An index into the spellings, or a frame's name.
    what: u32,
    /// The place of the one around it.
    outer: Option<u32>,
}

/// For each thread.
#[derive(Default)]
struct Calls(HashMap<ThreadId, Vec<Call>>);

impl Calls {
    fn add(&mut self, span: &Span, what: u32) {
        self.0.entry(span.thread).or_default().push(Call { start: span.start, end: span.end, what, outer: None });
    }

    fn nest(&mut self) {
        for calls in self.0.values_mut() {
            calls.sort_by_key(|call| (call.start, Reverse(call.end)));
            for index in 1..calls.len() {
                calls[index].outer = open_at(calls, Some(index as u32 - 1), calls[index].start);
            }
        }
    }

    /// The thread's calls, and the place of the innermost at that time.
    fn at(&self, thread: ThreadId, ns: u64) -> Option<(&[Call], u32)> {
        let calls = self.0.get(&thread)?;
        let last = calls.partition_point(|call| call.start <= ns).checked_sub(1)?;
        Some((calls, open_at(calls, Some(last as u32), ns)?))
    }
}

/// The call at `place`, or the first around it, that has not ended by then.
fn open_at(calls: &[Call], place: Option<u32>, ns: u64) -> Option<u32> {
    outwards(calls, place).find(|&place| calls[place as usize].end > ns)
}

fn outwards(calls: &[Call], place: Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(place, |&place| calls[place as usize].outer)
}

#[derive(Default)]
pub struct OriginTableBuilder {
    spellings: Vec<Spelling>,
    indices: HashMap<Spelling, OriginIndex>,
    operators: Calls,
}

impl OriginTableBuilder {
    /// `args` are an operation's or its launch's.
    #[inline]
    pub fn add(&mut self, args: &Args) -> OriginIndex {
        if args.is_empty() { OriginIndex::default() } else { self.index(Spelling::of(args)) }
    }

    /// `sizes` are those in its name, under `emit_nvtx`.
    pub fn add_operator(&mut self, span: &Span, name: &Text, args: &Args, sizes: Option<&str>) {
        let mut spelling = Spelling::of(args);
        spelling.shapes = spelling.shapes.or(sizes.map(|sizes| Value::Text(sizes.into())));
        if spelling.shapes.is_some() {
            spelling.operator = Some(name.clone());
            spelling.scalars.take_if(|_| !pytorch::needs_scalars(name));
            let index = self.index(spelling);
            self.operators.add(span, index.0);
        }
    }

    pub fn finish(mut self, timeline: &mut ProcessTimeline) {
        let mut modules = Calls::default();
        for frame in &timeline.frames {
            if timeline.names.text(frame.name).starts_with(MODULE_FRAME) {
                modules.add(frame, frame.name.0);
            }
        }
        let mut operators = std::mem::take(&mut self.operators);
        // What is known of a sample goes by its site.
        if !(operators.0.is_empty() && modules.0.is_empty() || timeline.is_sampled()) {
            operators.nest();
            modules.nest();
            self.charge_ranges(timeline, &operators, &modules);
        }
        timeline.origins = OriginTable(self.spellings.iter().map(Spelling::read).collect());
    }

    /// Gives each operation what the ranges around its launch say, unless it says more itself.
    fn charge_ranges(&mut self, timeline: &mut ProcessTimeline, operators: &Calls, modules: &Calls) {
        let mut has_launched = foldhash::HashSet::default();
        let mut sites = HashMap::default();
        for op in &mut timeline.ops {
            let site = timeline.sites[op.site as usize];
            let (Some(thread), Some(at), OpSource::Direct) = (site.thread, op.launched(), site.source) else {
                continue;
            };
            let mut spelling = self.spelling(site.origin.0).cloned().unwrap_or_default();
            if spelling.shapes.is_none()
                && let Some((calls, place)) = operators.at(thread, at)
                && let Some(theirs) = self.spelling(calls[place as usize].what)
            {
                let continues = !has_launched.insert((thread, place));
                spelling = Spelling { module: spelling.module, continues, ..theirs.clone() };
            }
            if let Some((calls, place)) = modules.at(thread, at) {
                let name =
                    |place: u32| &timeline.names.text(super::NameId(calls[place as usize].what))[MODULE_FRAME.len()..];
                let mut path = Vec::from_iter(outwards(calls, Some(place)).take(MAX_MODULE_DEPTH).map(name));
                path.reverse();
                spelling.module = Some(path.join(".").into());
            }
            let origin = self.index(spelling);
            if origin != site.origin {
                op.site = *sites.entry((op.site, origin)).or_insert_with(|| {
                    timeline.sites.push(LaunchSite { origin, ..site });
                    timeline.sites.len() as u32 - 1
                });
            }
        }
    }

    fn spelling(&self, index: u32) -> Option<&Spelling> {
        self.spellings.get(index.checked_sub(1)? as usize)
    }

    #[inline]
    fn index(&mut self, spelling: Spelling) -> OriginIndex {
        if spelling == Spelling::default() {
            return OriginIndex::default();
        }
        *self.indices.entry(spelling).or_insert_with_key(|spelling| {
            self.spellings.push(spelling.clone());
            OriginIndex(self.spellings.len() as u32)
        })
    }
}
