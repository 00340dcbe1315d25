//! Builds the agent and the preloaded library for the CLI to embed, because `cargo install` copies only binaries.

use std::collections::BTreeSet;
use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    // Clippy makes no binary.
    if env::var_os("CLIPPY_ARGS").is_some() {
        embed("agent", &[], &out)?;
        return embed("preload", &[], &out);
    }

    let target_dir = env::var_os("GPUTRACE_AGENT_TARGET_DIR").map_or(out.clone(), PathBuf::from);
    let features = env::var("CARGO_CFG_FEATURE")?.replace("default", "");
    let mut libraries = vec![("agent", &*features)];
    if env::var_os("CARGO_FEATURE_CUDA").is_some() {
        libraries.push(("preload", ""));
    }
    for (name, features) in libraries {
        let library = build(name, features, &target_dir)?;
        for input in inputs(&fs::read_to_string(library.with_extension("d"))?) {
            println!("cargo::rerun-if-changed={}", input.display());
        }
        embed(name, &fs::read(library)?, &out)?;
    }
    Ok(())
}

fn embed(name: &str, library: &[u8], out: &Path) -> Result<(), Box<dyn Error>> {
    let mut hasher = DefaultHasher::new();
    hasher.write(library);
    println!("cargo::rustc-env={}_DIGEST={:016x}", name.to_uppercase(), hasher.finish());
    Ok(fs::write(out.join(format!("{name}.so")), library)?)
}

/// Each library has a profile of its own name.
fn build(name: &str, features: &str, target_dir: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["rustc", &format!("--package=gputrace-{name}"), "--profile", name, "--crate-type=cdylib"])
        .args(["--target", &target, "--features", features])
        .arg("--target-dir")
        .arg(target_dir)
        // Its thread and its exit handlers must outlast any dlclose.
        .args(["--", "-Clink-arg=-Wl,-z,nodelete"])
        // Relative paths stay right when the checkout is copied along with its target folder.
        .env("CARGO_BUILD_DEP_INFO_BASEDIR", env::var("CARGO_MANIFEST_DIR")?)
        .status()?;
    if !status.success() {
        return Err(format!("gputrace-{name} did not build; its errors are above").into());
    }
    Ok(target_dir.join(target).join(format!("{name}/libgputrace_{name}.so")))
}

/// The sources in cargo's dep-info file, `LIBRARY: SOURCE...`, with the manifests and the lock file that it leaves out.
fn inputs(dep_info: &str) -> BTreeSet<PathBuf> {
    let mut inputs = BTreeSet::from(["Cargo.toml".into(), "Cargo.lock".into()]);
    // A space within a path is escaped, and no path holds a NUL.
    for word in dep_info.trim_end().replace("\\ ", "\0").split(' ').skip(1) {
        let source = PathBuf::from(word.replace('\0', " "));
        if let Some(manifest) = source.ancestors().map(|folder| folder.join("Cargo.toml")).find(|path| path.exists()) {
            inputs.insert(manifest);
        }
        inputs.insert(source);
    }
    inputs
}
