//! What tests share: a way to wait, and the outside tools that they check gputrace against, which
//! `scripts/setup-tools.sh` fetches.

pub mod thread_trace;
mod wait;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub use wait::wait_until;

pub type Rows = Vec<Vec<Value>>;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn tools() -> PathBuf {
    repository().join("target/tools")
}

/// Says why a test is skipped, past the harness's capture. In CI a skip fails.
fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none_or(|value| value.is_empty()), "cannot run in CI: {reason}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
    None
}

/// How many times over the seeded checks run: once, except in the full check.
pub fn seeds() -> u64 {
    std::env::var("GPUTRACE_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

pub fn tool(part: &str) -> Option<PathBuf> {
    let folder = tools().join(part);
    if folder.join(".ready").exists() { Some(folder) } else { skip(&format!("run scripts/setup-tools.sh {part}")) }
}

/// The number after "2." and the folder of each release of PyTorch that has been set up, the oldest first.
pub fn pytorch_releases() -> Vec<(u32, PathBuf)> {
    let older = Some(tools().join("pytorch_older")).filter(|folder| folder.join(".ready").exists());
    let folders = tool("pytorch")
        .into_iter()
        .chain(older)
        .flat_map(|all| all.read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let release = |folder: PathBuf| Some((folder.file_name()?.to_str()?.strip_prefix("2.")?.parse().ok()?, folder));
    let mut releases = Vec::from_iter(folders.filter_map(release));
    releases.sort();
    releases
}

pub fn public_trace(name: &str) -> Option<PathBuf> {
    public_data(&format!("traces/{name}"))
}

/// A file or a folder of the public test data.
pub fn public_data(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("GPUTRACE_TEST_DATA").map(|data| Path::new(&data).join(name));
    let found = path.and_then(|path| path.canonicalize().ok());
    found.or_else(|| skip("set GPUTRACE_TEST_DATA to the public test data, which docs/testing.md lists"))
}

pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.or_else(|| skip(&format!("{name} is not installed")))
}

/// The command's stdout. It must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A C++ compiler that sees the headers of one release of CUDA and CUPTI, and NVTX's.
pub fn cuda_compiler(release: &str) -> Option<Command> {
    let nvidia = tool("nvidia")?;
    let mut compiler = Command::new(program("c++")?);
    for headers in [release, "nvtx"] {
        compiler.arg("-isystem").arg(nvidia.join(headers).join("include"));
    }
    compiler.args(["-std=gnu++17", "-Wall", "-Werror"]);
    Some(compiler)
}

/// A C++ compiler that sees the headers of one release of HIP and HSA.
pub fn rocm_compiler(release: &str) -> Option<Command> {
    let headers = tool("hip")?.join(release).join("include");
    let mut compiler = Command::new(program("c++")?);
    for folder in ["", "hsa", "roctracer"] {
        compiler.arg("-isystem").arg(headers.join(folder));
    }
    compiler.args(["-std=gnu++17", "-Wall", "-Werror", "-D__HIP_PLATFORM_AMD__", "-DAMD_INTERNAL_BUILD"]);
    Some(compiler)
}

/// One release of Perfetto's trace processor.
#[derive(Debug)]
pub struct TraceProcessor {
    node: PathBuf,
    engine: PathBuf,
}

impl TraceProcessor {
    pub fn both() -> Option<[Self; 2]> {
        let node = program("node")?;
        let perfetto = tool("perfetto")?;
        Some(["v52", "v55"].map(|release| Self { node: node.clone(), engine: perfetto.join(release) }))
    }

    pub fn newest() -> Option<Self> {
        Self::both().map(|[_, newest]| newest)
    }

    /// Also asserts that the trace loaded without a complaint.
    pub fn query<const N: usize>(&self, trace: &Path, queries: [&str; N]) -> [Rows; N] {
        let mut node = Command::new(&self.node);
        node.arg(repository().join("tests/oracle/query.mjs")).arg(&self.engine).arg(trace);
        let output = output_of(node.arg(include_str!("../../oracle/problems.sql")).args(queries));
        let mut answers = output.lines().map(|line| serde_json::from_str::<Rows>(line).unwrap());
        assert_eq!(answers.next().unwrap(), Rows::new(), "{self:?} complains of {}", trace.display());
        std::array::from_fn(|_| answers.next().unwrap())
    }
}
