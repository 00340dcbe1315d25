//! Where in the program a call was made, or a graph's node was captured.

use std::sync::Arc;

use crate::Text;
use crate::named::named_enum;

named_enum! {
    /// Which frames to record.
    StackMode {
        Native = "native",
        Python = "python",
        All = "all",
    }
}

named_enum! {
    /// The part of a training step.
    Phase {
        Forward = "forward",
        Backward = "backward",
        Optimizer = "optimizer",
    }
}

/// Stands for a stack inside the process that took it, and means nothing outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// `module+0x1a2b` where there is no symbol.
    pub function: Text,
    /// Python's source file, or the module.
    pub file: Text,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In Python. Zero if unknown.
    Line(u32),
    /// In native code: what `addr2line -e` takes.
    Offset(u64),
}

impl Frame {
    /// What the `function` of a generated frame begins with, if its source nodes stand there.
    pub const SOURCE_NODES: &str = "compiled from ";
    /// The ownership of Python code in an installed package.
    const LIBRARY: u8 = 4;

    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// Such as `train.py:212`.
    pub fn line(&self) -> Option<String> {
        let Place::Line(line @ 1..) = self.place else { return None };
        Some(format!("{}:{line}", self.file_name()))
    }

    /// Whether it is in a file that torch.compile wrote. Those are named by a hash, wherever the cache is.
    pub fn is_generated(&self) -> bool {
        let hash = self.file_name().strip_prefix('c').and_then(|name| name.strip_suffix(".py")).unwrap_or_default();
        hash.len() == 51 && hash.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'))
    }

    /// For a generated frame that calls a kernel, the nodes of the traced graph from which that was made.
    pub fn source_nodes(&self) -> Option<&str> {
        self.function.strip_prefix(Self::SOURCE_NODES)
    }

    /// C++ and Rust compile theirs into the executable.
    fn is_standard_library(&self) -> bool {
        let function = self.function.trim_start_matches('<');
        ["std::", "core::", "alloc::", "__gnu_cxx::"].iter().any(|namespace| function.starts_with(namespace))
    }

    /// How likely it is that the user wrote it. Any of Python's frames ranks above any native one.
    fn ownership(&self) -> u8 {
        let is_under = |folders: &[&str]| folders.iter().any(|folder| self.file.contains(folder));
        match self.place {
            Place::Line(0) | Place::Offset(0) => 0,
            Place::Offset(_) if self.file_name().contains(".so") || self.is_standard_library() => 1,
            Place::Offset(_) => 2,
            Place::Line(_) if is_under(&["-packages/torch/", "-packages/triton/", "<frozen "]) => 3,
            // A PyTorch that was built from source may lie anywhere.
            Place::Line(_) if is_under(&["/torch/nn/modules/", "/torch/autograd/", "/torch/optim/", "/torch/_"]) => 3,
            Place::Line(_) if self.is_generated() || self.file.starts_with("<eval_with_key>") => 3,
            // torch.compile makes one for each Triton kernel.
            Place::Line(_) if (&*self.function, &*self.file) == ("launcher", "<string>") => 3,
            Place::Line(_) if is_under(&["-packages/"]) => Self::LIBRARY,
            Place::Line(_) if is_under(&["/lib/python3", "/lib64/python3"]) => 3,
            Place::Line(_) => 5,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Outermost first.
    pub frames: Vec<Arc<Frame>>,
    /// The innermost, such as `aten::addmm`.
    pub operator: Option<Text>,
    /// Such as `AddmmBackward0`.
    pub autograd_node: Option<Text>,
    pub phase: Option<Phase>,
}

impl Stack {
    /// The frames of the program's own code, or failing that of the libraries nearest to it.
    pub fn own_frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        let most = self.frames.iter().map(|frame| frame.ownership()).max();
        self.frames.iter().map(Arc::as_ref).filter(move |frame| Some(frame.ownership()) == most)
    }

    /// Where a person would look first: `train.py:212`, or in native code the function.
    pub fn line(&self) -> Option<Text> {
        let frame = self.own_frames().next_back()?;
        match frame.line() {
            Some(line) => Some(line.into()),
            // The autograd engine's threads have only PyTorch's own functions.
            None if self.phase == Some(Phase::Backward) && frame.file_name().contains(".so") => None,
            None => Some(frame.function.clone()),
        }
    }

    /// [`Self::own_frames`], with those of libraries other than PyTorch, where a model's code may be.
    pub fn model_frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        let least = self.frames.iter().map(|frame| frame.ownership().min(Frame::LIBRARY)).max();
        self.frames.iter().map(Arc::as_ref).filter(move |frame| Some(frame.ownership()) >= least)
    }

    pub fn source_nodes(&self) -> Option<&str> {
        self.frames.iter().rev().find_map(|frame| frame.source_nodes())
    }

    /// A Triton kernel that no operator launched is an operator itself, as torch.profiler has it for Inductor's.
    pub fn operator_of<'a>(&'a self, kernel: &'a Text) -> Option<&'a Text> {
        let is_triton = || {
            let innermost = self.frames.iter().rfind(|frame| matches!(frame.place, Place::Line(_)));
            kernel.starts_with("triton_") || innermost.is_some_and(|frame| frame.file.contains("-packages/triton/"))
        };
        self.operator.as_ref().or_else(|| is_triton().then_some(kernel))
    }
}

/// What was open on a thread when it added a node to a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capture {
    /// Outermost first.
    pub ranges: Vec<Text>,
    pub stack: Option<Arc<Stack>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(frames: &[(&str, &str, Place)]) -> Option<Text> {
        let frame = |&(function, file, place): &(&str, &str, _)| {
            Arc::new(Frame { function: function.into(), file: file.into(), place })
        };
        Stack { frames: frames.iter().map(frame).collect(), ..Stack::default() }.line()
    }

    #[test]
    fn the_line_is_the_innermost_that_is_nearest_to_the_user() {
        let frames = [
            ("<module>", "/job/train.py", Place::Line(9)),
            ("step", "/job/train.py", Place::Line(212)),
            ("generate", "/env/lib/python3.12/site-packages/server/engine.py", Place::Line(40)),
            ("inner", "/env/lib/python3.12/contextlib.py", Place::Line(81)),
            ("item", "/env/lib/python3.12/site-packages/torch/_tensor.py", Place::Line(7)),
            ("solve", "/job/solver", Place::Offset(0x40)),
            ("std::invoke<F>", "/job/solver", Place::Offset(0x60)),
            ("gemm", "/lib/libblas.so.3", Place::Offset(0x80)),
        ];
        let lines = [0, 2, 3, 5, 6].map(|first| line_of(&frames[first..]).unwrap().to_string());
        assert_eq!(lines, ["train.py:212", "engine.py:40", "_tensor.py:7", "solve", "gemm"]);
        assert_eq!(line_of(&[]), None);
    }
}
