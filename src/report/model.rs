//! The tables that speak of a model: `--by module`, `--by shape`, and the lines that hold its memory.

use gputrace_analysis::{HoldersReport, ModuleReport, Report, ShapeReport, StackReport, Totals, wording};

use super::stacks;
use super::verdict::process;
use super::view::{Row, View};
use crate::text::{bytes, count, duration, percent};

const NO_MODULE: &str = "(no module)";
const HOLDERS: usize = 3;

fn module_name(module: &ModuleReport) -> &str {
    module.name.as_deref().unwrap_or(NO_MODULE)
}

pub fn is_module_wanted(module: &ModuleReport, view: &View) -> bool {
    let name = module_name(module);
    view.matches(name) || module.layers.iter().any(|layer| view.matches(&format!("{name}.{}", layer.name)))
}

/// The table, and the tree.
pub fn modules(modules: &[ModuleReport], view: &View, usually: usize) -> Vec<Vec<String>> {
    if modules.is_empty() {
        return vec![vec!["This trace holds no modules. Record a PyTorch program with `--stacks all`.".into()]];
    }
    let all = stacks::sum(modules.iter().map(|module| module.cost));
    let wanted = Vec::from_iter(modules.iter().filter(|module| is_module_wanted(module, view)));
    let [amount, share, ops, _] = stacks::headings(all, "");
    let table = view.first_rows(&[amount, share, ops, "backward", "module"], &wanted, usually, |module| {
        let mut figures = stacks::figures(module.cost, all);
        figures.push(if module.backward_ns > 0 {
            percent(module.backward_ns, module.cost.gpu_ns)
        } else {
            String::new()
        });
        let largest = module.layers.first();
        let layer = largest.map(|one| {
            format!("  ({} in {})", percent(one.cost.size(), module.cost.size()), crate::text::name(&one.name, 40))
        });
        Row::named(figures, module_name(module), layer.unwrap_or_default())
    });
    let mut paths = Vec::new();
    for module in wanted.into_iter().filter(|module| module.name.is_some()) {
        let mut own = module.cost;
        for layer in &module.layers {
            own.gpu_ns = own.gpu_ns.saturating_sub(layer.cost.gpu_ns);
            own.gpu_ops -= layer.cost.gpu_ops;
            paths.push(StackReport {
                path: [&module.path[..], std::slice::from_ref(&layer.name)].concat(),
                cost: layer.cost,
            });
        }
        paths.push(StackReport { path: module.path.clone(), cost: own });
    }
    paths.retain(|path| path.cost.gpu_ops > 0);
    vec![table, stacks::top_down("each with all that it holds", &paths, all, view)]
}

pub fn shape_title(row: &ShapeReport) -> String {
    format!("{}  {}", row.op, wording::tensors(&row.shapes, &row.dtypes)).trim_end().into()
}

pub fn shapes(totals: &Totals, view: &View, usually: usize) -> Vec<String> {
    if totals.by_shape.is_empty() {
        return vec!["This trace holds no shapes. Record a PyTorch program with `--shapes`.".into()];
    }
    let titled = totals.by_shape.iter().map(|row| (row, shape_title(row)));
    let wanted = Vec::from_iter(titled.filter(|(_, title)| view.matches(title)));
    let headings = [" GPU time", " share", "calls", "each", "TFLOP/s", "of peak", "operator and inputs"];
    view.first_rows(&headings, &wanted, usually, |(row, title)| {
        let figures = [
            duration(row.total_ns),
            percent(row.total_ns, totals.gpu_ns),
            count(row.count),
            duration(row.total_ns / row.count.max(1)),
            row.tflops.map(|rate| format!("{rate:.*}", if rate < 10.0 { 2 } else { 1 })).unwrap_or_default(),
            row.peak_pct.map(|share| format!("{share:.1}%")).unwrap_or_default(),
        ];
        Row::told(figures, [title.clone()])
    })
}

/// At the first failure, and at the highest peak.
pub fn holders(report: &Report, view: &View) -> Vec<Vec<String>> {
    let all = &report.memory_holders;
    let failure = all.iter().filter(|one| one.when == "failure").min_by_key(|one| one.at_ns);
    let peak = all.iter().rev().filter(|one| one.when == "peak").max_by_key(|one| one.allocated_bytes);
    let table = |held: &HoldersReport| {
        let has_company = all.iter().any(|other| (other.pid, other.device) != (held.pid, held.device));
        let whose = if has_company {
            format!(" on GPU {} of {}", held.device, process(held.rank, held.pid))
        } else {
            String::new()
        };
        let title = format!("allocated by, of {} at the {}{whose}", bytes(held.allocated_bytes), held.when);
        view.first_rows(&["held", "share", &title], &held.lines, HOLDERS, |holder| {
            let within = holder.library_line.as_ref().map(|line| format!(", in {line}")).unwrap_or_default();
            Row::told(
                [bytes(holder.bytes), percent(holder.bytes, held.allocated_bytes)],
                [format!("{}{within}", holder.line)],
            )
        })
    };
    [failure, peak].into_iter().flatten().map(table).collect()
}
