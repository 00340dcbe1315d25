//! GPU time by the part of the model that it comes from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputrace_core::{Phase, Text};
use serde::Serialize;

use super::cost::GpuCost;
use crate::module_path::{ModulePath, PathKind};
use crate::{sorting, stats};

/// A module's own work, with that of its layers: the modules in it that hold no others.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ModuleReport {
    /// `None` for the work that is in no module.
    pub name: Option<Text>,
    /// The name's parts, outermost first.
    pub path: Vec<Text>,
    #[serde(flatten)]
    pub cost: GpuCost,
    /// The part of `gpu_ns` that is in the backward pass.
    pub backward_ns: u64,
    /// The largest first.
    pub layers: Vec<LayerReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LayerReport {
    pub name: Text,
    #[serde(flatten)]
    pub cost: GpuCost,
    pub backward_ns: u64,
}

/// Each one's cost, and the time of its backward work.
#[derive(Clone, Default)]
pub struct ModuleTotals(BTreeMap<Option<ModulePath>, (GpuCost, u64)>);

impl ModuleTotals {
    pub fn add(&mut self, module: Option<&ModulePath>, phase: Option<Phase>, cost: GpuCost) {
        self.add_sums(module.cloned(), (cost, if phase == Some(Phase::Backward) { cost.gpu_ns } else { 0 }));
    }

    pub fn merge(&mut self, other: Self) {
        for (module, sums) in other.0 {
            self.add_sums(module, sums);
        }
    }

    fn add_sums(&mut self, module: Option<ModulePath>, (cost, backward_ns): (GpuCost, u64)) {
        let own = self.0.entry(module).or_default();
        own.0.add(cost);
        stats::add(&mut own.1, backward_ns);
    }

    /// By falling cost, with the work in no module last. There are none if nothing is in one.
    pub fn finish(self) -> Vec<ModuleReport> {
        if self.0.keys().all(Option::is_none) {
            return Vec::new();
        }
        let paths = self.0.keys().flatten();
        let holders = BTreeSet::from_iter(paths.flat_map(|path| (1..path.parts.len()).map(|len| &path.parts[..len])));
        let mut modules = BTreeMap::<Option<ModulePath>, ModuleReport>::new();
        for (path, &(cost, backward_ns)) in &self.0 {
            let mut module = path.clone();
            let layer = module.as_mut().and_then(|path| {
                let is_layer = path.kind == PathKind::Module && path.parts.len() > 1 && !holders.contains(&*path.parts);
                path.parts.pop_if(|_| is_layer)
            });
            let row = modules.entry(module).or_default();
            row.cost.add(cost);
            stats::add(&mut row.backward_ns, backward_ns);
            if let Some(name) = layer {
                row.layers.push(LayerReport { name, cost, backward_ns });
            }
        }
        let mut rows = Vec::new();
        for (module, mut row) in modules {
            sorting::by_key(&mut row.layers, |layer| Reverse(layer.cost.size()));
            let name = module.as_ref().map(ModulePath::name);
            rows.push(ModuleReport { name, path: module.map_or(Vec::new(), |module| module.parts), ..row });
        }
        sorting::by_key(&mut rows, |row| (row.name.is_none(), Reverse(row.cost.size())));
        rows
    }
}
