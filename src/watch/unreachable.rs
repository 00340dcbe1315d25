//! Says beforehand if the loader will keep gputrace out of the program.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use gputrace_core::Error;
use rustix::process::{getgid, getuid};

use crate::record::program_file;

/// A 64-bit, little-endian ELF file begins so.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const PT_INTERP: u32 = 3;
const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;

pub fn obstacle(command: &[OsString]) -> Option<Error> {
    let path = program_file::find(command.first()?)?;
    let name = path.display();
    if gains_rights(&path)? {
        let problem =
            format!("{name} is setuid, setgid or has capabilities, so neither it nor its children are watched");
        return Some(Error::new(problem, "Put gputrace after it, as in `sudo gputrace watch -- PROGRAM`."));
    }
    if path.ends_with("env") && clears_the_environment(&command[1..]) {
        let problem = "env clears the variables that bring gputrace into the program, so it is not watched";
        return Some(Error::new(problem, "Put gputrace after it, as in `env -i gputrace watch -- PROGRAM`."));
    }
    let problem = format!("{name} is linked statically, so only the programs that it starts can be watched");
    is_static(&path)?.then(|| Error::new(problem, "If it uses a GPU itself, link it dynamically."))
}

/// The loader then ignores LD_PRELOAD, and removes it.
fn gains_rights(path: &Path) -> Option<bool> {
    let file = path.metadata().ok()?;
    let has_capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0u8; 64]).is_ok();
    Some(
        file.mode() & SET_USER != 0 && file.uid() != getuid().as_raw()
            || file.mode() & SET_GROUP != 0 && file.gid() != getgid().as_raw()
            || has_capabilities && !getuid().is_root(),
    )
}

fn clears_the_environment(arguments: &[OsString]) -> bool {
    let mut options = arguments.iter().take_while(|word| word.as_encoded_bytes().starts_with(b"-"));
    options.any(|option| ["-", "-i", "--ignore-environment"].iter().any(|known| option == known))
}

/// Whether it names no loader. `None` if it is no ELF file, as a script is not.
fn is_static(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    let mut header = [0; 64];
    file.read_exact_at(&mut header, 0).ok().filter(|()| header.starts_with(MAGIC))?;
    let table = u64::from_le_bytes(*header[32..].first_chunk()?);
    let [entry_bytes, entries] = [54, 56].map(|at| u64::from(u16::from_le_bytes([header[at], header[at + 1]])));
    for index in 0..entries {
        let mut kind = [0; 4];
        file.read_exact_at(&mut kind, table.checked_add(index * entry_bytes)?).ok()?;
        if u32::from_le_bytes(kind) == PT_INTERP {
            return Some(false);
        }
    }
    Some(true)
}
