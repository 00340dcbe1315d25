//! Every offset and constant that we rely on, asserted by a C++ compiler on NVIDIA's headers.

use std::mem::offset_of;
use std::process::Command;

use gputrace_cuda_driver::driver;
use gputrace_cuda_driver::parameters::{self, Param, Size, Stream};
use gputrace_testkit::{cuda_compiler, output_of, tool};

use crate::activity::layout;
use crate::sharing::times::TIMES;
use crate::subscription::graph_survey::{CONDITIONAL_BODIES, CONDITIONAL_KIND};
use crate::subscription::host_functions::{ARGUMENT, FUNCTION};
use crate::sys::{self, CallbackData, GraphData, ResourceData, UnifiedMemoryConfig};

/// The version of `name` that a release's CUPTI writes: the highest that its main header defines.
fn newest_struct(header: &str, name: &str) -> Option<String> {
    let versions = (0..20).rev().map(|version| if version == 0 { name.into() } else { format!("{name}{version}") });
    versions.into_iter().find(|name| header.contains(&format!("}} {name};")))
}

pub fn at(c_struct: &str, field: &str, offset: usize) -> String {
    format!("offsetof({c_struct}, {field}) == {offset}")
}

pub fn assert_at_compile_time(compiler: &mut Command, headers: impl IntoIterator<Item = String>, claims: &[String]) {
    let includes = headers.into_iter().map(|header| format!("#include <{header}>\n"));
    let asserts = claims.iter().map(|claim| format!("static_assert({claim});\n"));
    let source = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&source, String::from_iter(includes.chain(asserts))).unwrap();
    output_of(compiler.arg("-fsyntax-only").arg(source.path()));
}

fn record_claims(header: &str) -> Vec<String> {
    let claim = |&(name, field, offset, size): &(&str, &str, usize, usize)| {
        let name = newest_struct(header, name).expect(name);
        format!("{} && sizeof((({name}*)0)->{field}) == {size}", at(&name, field, offset))
    };
    let mut claims = Vec::from_iter(layout::FIELDS.iter().filter(|field| header.contains(field.0)).map(claim));
    if header.contains("OVERHEAD_COMMAND_BUFFER_FULL") {
        claims.push(claim(&("CUpti_ActivityOverhead", "overheadData", layout::OVERHEAD_DATA.0, 8)));
        claims.push(format!("CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL == {}", layout::COMMAND_BUFFER_FULL));
    }
    claims
}

/// A release that lacks a struct or a field has no such record, or a shorter one.
fn time_claims(header: &str) -> Vec<String> {
    let mut claims = Vec::new();
    for &(kinds, name, fields) in TIMES {
        let name = format!("CUpti_Activity{name}");
        // The first kind of memory record has kept the name without a version.
        let Some(name) = (if kinds == [45] { Some(name) } else { newest_struct(header, &name) }) else { continue };
        for &(field, offset) in fields {
            let is_there = header.contains(&format!(" {field};"));
            claims.push(if is_there { at(&name, field, offset) } else { format!("sizeof({name}) <= {offset}") });
        }
    }
    claims
}

fn parameter_claims(header: &str) -> Vec<String> {
    let mut claims = Vec::new();
    for c_struct in header.lines().filter_map(|line| line.strip_prefix("} ")?.strip_suffix(';')) {
        let Some(call) = c_struct.strip_suffix("_params") else { continue };
        let word = |Param(index, field)| {
            format!("{} && sizeof((({c_struct}*)0)->{field}) == 8", at(c_struct, field, 8 * index))
        };
        let versioned = call.replace("_ptsz", "").replace("_ptds", "");
        let (size, stream) = parameters::size_and_stream(&versioned);
        match size {
            Size::Unknown => {}
            Size::Product(factors, _) => claims.extend(factors.iter().copied().map(word)),
            Size::Sum { sizes, count } => claims.extend([sizes, count].map(word)),
            Size::Decompressions { list, count } => {
                claims.extend([list, count].map(word));
                claims.push(format!("sizeof(CUmemDecompressParams) == {}", 8 * parameters::DECOMPRESSION_WORDS));
                claims.push(at("CUmemDecompressParams", "srcNumBytes", 0));
            }
            Size::Copies3d { list, count } => {
                claims.extend([list].into_iter().chain(count).map(word));
                claims.extend([
                    format!("sizeof(CUDA_MEMCPY3D_BATCH_OP) == {}", 8 * parameters::BATCH_3D_WORDS),
                    format!("CU_MEMCPY_OPERAND_TYPE_POINTER == {}", parameters::OPERAND_IS_POINTER),
                    at("CUDA_MEMCPY3D_BATCH_OP", "dst.type", 8 * parameters::BATCH_3D_DESTINATION),
                    at("CUDA_MEMCPY3D_BATCH_OP", "extent", 8 * parameters::BATCH_3D_EXTENT),
                ]);
            }
            Size::Extent { first, count } => {
                let copy = format!("std::remove_pointer_t<decltype({c_struct}::pCopy)>");
                claims.push(word(Param(0, "pCopy")));
                claims.extend(
                    (first..first + count).zip(["WidthInBytes", "Height", "Depth"]).map(|(i, f)| at(&copy, f, 8 * i)),
                );
            }
        }
        match stream {
            Stream::At(param) => claims.push(word(param)),
            Stream::InLaunchConfig => claims.push(word(Param(0, "config"))),
            Stream::Unknown | Stream::Default => {}
        }
        if let Some(function) = parameters::function(&versioned) {
            claims.push(word(function));
        }
        if let Some(params) = parameters::added_node(&versioned) {
            claims.push(word(params));
            claims.extend(conditional_claims());
        }
        if versioned.starts_with("cuLaunchHostFunc") {
            claims.extend([Param(FUNCTION, "fn"), Param(ARGUMENT, "userData")].map(word));
        }
        if versioned == "cuStreamAddCallback" {
            claims.extend([Param(FUNCTION, "callback"), Param(ARGUMENT, "userData")].map(word));
        }
        if call.starts_with("cuGraphExecKernelNodeSetParams") {
            claims.extend([Param(1, "hNode"), Param(2, "nodeParams")].map(word));
            claims.push(at("CUDA_KERNEL_NODE_PARAMS_v2", "kern", 8 * driver::NODE_KERNEL_HANDLE));
            claims.push("sizeof(CUDA_KERNEL_NODE_PARAMS_v2) == 72 && sizeof(CUkernelNodeAttrValue) == 64".into());
        }
        if call == "cuGraphExecNodeSetParams" {
            claims.extend([
                word(Param(1, "hNode")),
                word(Param(2, "nodeParams")),
                at("CUgraphNodeParams", "graph.graph", 16),
                at("CUgraphNodeParams", "kernel.func", 16),
            ]);
        }
        if call.starts_with("cuGraphInstantiate") {
            claims.extend([Param(0, "phGraphExec"), Param(1, "hGraph")].map(word));
        }
    }
    assert!(claims.len() > 150, "only {} parameters were found", claims.len());
    claims
}

fn conditional_claims() -> [String; 5] {
    [
        format!("CU_GRAPH_NODE_TYPE_CONDITIONAL == {}", driver::NODE_CONDITIONAL),
        format!("CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE == {}", driver::ATTRIBUTE_UPDATABLE),
        at("CUgraphNodeParams", "conditional.type", 8 * CONDITIONAL_KIND),
        at("CUgraphNodeParams", "conditional.size", 8 * CONDITIONAL_KIND + 4),
        at("CUgraphNodeParams", "conditional.phGraph_out", 8 * CONDITIONAL_BODIES),
    ]
}

fn struct_claims() -> Vec<String> {
    [
        ("CUpti_CallbackData", "functionParams", offset_of!(CallbackData, params)),
        ("CUpti_CallbackData", "functionReturnValue", offset_of!(CallbackData, return_value)),
        ("CUpti_CallbackData", "symbolName", offset_of!(CallbackData, symbol_name)),
        ("CUpti_CallbackData", "context", offset_of!(CallbackData, context)),
        ("CUpti_CallbackData", "correlationData", offset_of!(CallbackData, correlation_data)),
        ("CUpti_CallbackData", "correlationId", offset_of!(CallbackData, correlation)),
        ("CUpti_ResourceData", "resourceHandle.stream", offset_of!(ResourceData, stream)),
        ("CUpti_ResourceData", "resourceDescriptor", offset_of!(ResourceData, descriptor)),
        ("CUpti_GraphData", "node", offset_of!(GraphData, node)),
        ("CUpti_GraphData", "originalNode", offset_of!(GraphData, original_node)),
        ("cuGraphExecUpdate_v2_params", "hGraph", 8),
        ("cuGraphExecChildGraphNodeSetParams_params", "hNode", 8),
        ("cuGraphExecChildGraphNodeSetParams_params", "childGraph", 16),
        ("CUpti_GraphData", "graphExec", offset_of!(GraphData, exec)),
        ("CUpti_ActivityUnifiedMemoryCounterConfig", "enable", offset_of!(UnifiedMemoryConfig, enable)),
        ("CUlaunchConfig", "hStream", 8 * parameters::LAUNCH_CONFIG_STREAM),
    ]
    .map(|(c_struct, field, offset)| at(c_struct, field, offset))
    .into()
}

#[test]
fn layouts_and_constants_match_every_release() {
    for release in ["12.0", "12.8", "13.0", "13.5"] {
        let Some((nvidia, mut compiler)) = tool("nvidia").zip(cuda_compiler(release)) else { return };
        let read = |name| {
            String::from_utf8_lossy(&std::fs::read(nvidia.join(release).join("include").join(name)).unwrap())
                .into_owned()
        };
        let is_newer = |name: &str| {
            release == "12.0" && ["STATE", "PER_THREAD", "DECOMPRESS"].iter().any(|part| name.contains(part))
        };
        let constants = sys::CONSTANTS.iter().filter(|(name, _)| !is_newer(name));
        let mut claims: Vec<_> = constants.map(|(name, value)| format!("{name} == {value}")).collect();
        claims.extend(record_claims(&read("cupti_activity.h")));
        claims.extend(time_claims(&read("cupti_activity.h")));
        claims.extend(parameter_claims(&read("generated_cuda_meta.h")));
        claims.extend(struct_claims());
        let headers = ["cupti.h", "type_traits"].map(String::from);
        assert_at_compile_time(&mut compiler, headers, &claims);
    }
}
