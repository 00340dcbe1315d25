//! A part of a model: one of PyTorch's modules, a scope of XLA's, or the nodes that a kernel was compiled from.

use gputrace_core::{Frame, Text, xla};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModulePath {
    /// Outermost first. There is at least one.
    pub parts: Vec<Text>,
    pub kind: PathKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    Module,
    Scope,
    /// Its last part is the source nodes.
    Compiled,
}

impl ModulePath {
    pub fn new(module: Option<&str>, scope: Option<&str>, source_nodes: Option<&str>) -> Option<Self> {
        let mut parts = Vec::from_iter(module.into_iter().flat_map(|module| module.split('.')).map(Text::from));
        let mut kind = PathKind::Module;
        if let Some(nodes) = source_nodes {
            parts.push(format!("{}{nodes}", Frame::SOURCE_NODES).into());
            kind = PathKind::Compiled;
        } else if let Some(scope) = scope {
            parts =
                xla::scopes(scope).into_iter().map(xla::bare).filter(|part| !part.is_empty()).map(Text::from).collect();
            kind = PathKind::Scope;
        }
        if parts.is_empty() { None } else { Some(Self { parts, kind }) }
    }

    pub fn name(&self) -> Text {
        match (self.kind, self.parts.split_last()) {
            (PathKind::Compiled, Some((nodes, module @ [_, ..]))) => format!("{}: {nodes}", module.join(".")).into(),
            (PathKind::Scope, _) => self.parts.join("/").into(),
            _ => self.parts.join(".").into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_named_as_its_framework_does() {
        let name = |module, scope, nodes| ModulePath::new(module, scope, nodes).map(|path| path.name().to_string());
        assert_eq!(name(Some("GPT.h.5"), None, None).unwrap(), "GPT.h.5");
        assert_eq!(name(Some("GPT"), None, Some("aten.mm, silu")).unwrap(), "GPT: compiled from aten.mm, silu");
        let scope = "jit(step)/transpose(jvp(Net))/jvp()/costly/mul";
        assert_eq!(name(None, Some(scope), None).unwrap(), "step/Net/costly");
        assert_eq!(name(None, Some("cumsum"), None), None);
    }
}
