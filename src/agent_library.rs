//! Unpacks the embedded agent to a file that the traced program can load.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Result};
use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;

pub static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

pub fn unpack() -> Result<PathBuf> {
    unpack_file(concat!("libgputrace-", env!("AGENT_DIGEST"), ".so"), AGENT, b"")
}

/// Into a folder whose path has none of the `forbidden` characters.
pub fn unpack_file(name: &str, contents: &[u8], forbidden: &[u8]) -> Result<PathBuf> {
    let mut refusals = Vec::new();
    for folder in candidate_folders() {
        let unpacked = match folder.as_os_str().as_encoded_bytes().iter().find(|byte| forbidden.contains(byte)) {
            Some(&byte) => Err(io::Error::other(format!("its path has a {:?}", char::from(byte)))),
            None => unpack_into(&folder, name, contents),
        };
        match unpacked {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(Error::new(
        format!("cannot unpack the tracing library ({})", refusals.join("; ")),
        "Set XDG_CACHE_HOME to a folder of yours that is writable and allows execution.",
    ))
}

fn candidate_folders() -> Vec<PathBuf> {
    let absolute = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let mut folders = Vec::new();
    if let Some(cache) = absolute("XDG_CACHE_HOME") {
        folders.push(cache.join("gputrace"));
    } else if let Some(home) = absolute("HOME") {
        folders.push(home.join(".cache/gputrace"));
    }
    let temporary = absolute("TMPDIR").unwrap_or("/tmp".into());
    folders.push(temporary.join(format!("gputrace-{}", geteuid().as_raw())));
    // Root's children often go on as another user, who must be able to load it too.
    if geteuid().is_root() {
        folders.sort_by_key(|folder| !others_can_reach(folder));
    }
    folders
}

fn others_can_reach(folder: &Path) -> bool {
    folder.ancestors().skip(1).all(|above| above.metadata().is_ok_and(|metadata| metadata.mode() & 0o001 != 0))
}

fn unpack_into(folder: &Path, name: &str, contents: &[u8]) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Whoever can write here can run code in the traced program.
    let metadata = folder.symlink_metadata()?;
    if metadata.uid() != geteuid().as_raw() || folder.metadata()?.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    }
    if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let path = folder.join(name);
    if !holds(&path, contents).unwrap_or(false) {
        // By renaming, so that ranks which start together never load half a file.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
        draft.persist(&path)?;
    }
    if geteuid().is_root() {
        let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o711));
    }
    Ok(path)
}

/// Piece by piece, because the pages for a whole copy would take longer than all else before the program starts.
fn holds(path: &Path, wanted: &[u8]) -> io::Result<bool> {
    let mut file = fs::File::open(path)?;
    let mut buffer = [0; 64 << 10];
    for piece in wanted.chunks(buffer.len()) {
        file.read_exact(&mut buffer[..piece.len()])?;
        if buffer[..piece.len()] != *piece {
            return Ok(false);
        }
    }
    Ok(file.read(&mut buffer)? == 0)
}
