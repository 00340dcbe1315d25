//! Reads the code that torch.compile generates. A comment before each kernel's call says what it was made from.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use gputrace_core::Text;

const COMMENTS: [&str; 3] =
    ["# Topologically Sorted Source Nodes: [", "# Unsorted Source Nodes: [", "# Source Nodes: ["];
const MAX_FILE_BYTES: u64 = 64 << 20;
/// They only save work, so they are simply forgotten at this many.
const MAX_FILES: usize = 256;
/// A kernel that was fused from a whole residual stream has hundreds. The last are nearest to its result.
const MAX_NODES: usize = 32;

/// For each file, what holds from each of some lines on.
#[derive(Default)]
pub struct GeneratedFiles(HashMap<Text, Vec<(u32, Option<Text>)>>);

impl GeneratedFiles {
    /// Those of the kernel that is called at that line. `None` if the line calls none, or the file has gone.
    pub fn source_nodes(&mut self, file: &Text, line: u32) -> Option<Text> {
        if self.0.len() == MAX_FILES {
            self.0.clear();
        }
        let read = || File::open(&**file).map_or(Vec::new(), |file| changes(BufReader::new(file.take(MAX_FILE_BYTES))));
        let changes = self.0.entry(file.clone()).or_insert_with(read);
        changes[..changes.partition_point(|&(from, _)| from <= line)].last()?.1.clone()
    }
}

fn changes(file: impl BufRead) -> Vec<(u32, Option<Text>)> {
    let mut changes = Vec::new();
    let mut announced = None;
    for (number, line) in (1..).zip(file.split(b'\n').map_while(Result::ok)) {
        let line = String::from_utf8_lossy(line.trim_ascii());
        if let Some(rest) = COMMENTS.iter().find_map(|comment| line.strip_prefix(comment)) {
            announced = nodes(rest);
        } else if line.starts_with("def ") {
            // A kernel's definition has the comment too.
            announced = None;
        } else if calls_a_kernel(&line)
            && let Some(nodes) = announced.take()
        {
            changes.extend([(number, Some(nodes)), (number + 1, None)]);
        }
    }
    changes
}

/// What follows the first bracket of `[linear, silu], Original ATen: [aten.mm, aten.silu]`. A backward graph's nodes
/// may have no source, and then the operators stand in.
fn nodes(comment: &str) -> Option<Text> {
    let (nodes, rest) = comment.split_once(']')?;
    let list = if nodes.is_empty() { rest.split_once('[')?.1.split_once(']')?.0 } else { nodes };
    match list.rmatch_indices(", ").nth(MAX_NODES - 1) {
        Some((start, _)) => Some(format!("…{}", &list[start..]).into()),
        None if list.is_empty() => None,
        None => Some(list.into()),
    }
}

fn calls_a_kernel(line: &str) -> bool {
    !line.starts_with('#') && [".run(", "extern_kernels.", "torch.ops."].iter().any(|call| line.contains(call))
        || line.starts_with("aten.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_call_after_a_comment_has_its_nodes() {
        let code = "# Topologically Sorted Source Nodes: [unused], Original ATen: [aten.add]
            def call(args):
                # Topologically Sorted Source Nodes: [linear_39, silu_5], Original ATen: [aten.mm, aten.silu]
                stream0 = get_raw_stream(0)
                triton_red_fused_mm_7.run(buf1, 4, stream=stream0)
                buf2.copy_(buf1)
                triton_poi_fused_8.run(buf2, 4, stream=stream0)
                # Source Nodes: [], Original ATen: [aten.mm]
                extern_kernels.mm(buf2, arg1, out=buf3)";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, code).unwrap();
        let path = file.path().to_str().unwrap().into();
        let mut files = GeneratedFiles::default();
        let found = Vec::from_iter((1..12).filter_map(|line| Some((line, files.source_nodes(&path, line)?))));
        assert_eq!(found, [(5, "linear_39, silu_5".into()), (9, "aten.mm".into())]);
        assert_eq!(files.source_nodes(&"/gone.py".into(), 5), None);
    }
}
