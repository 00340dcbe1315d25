//! One process's own trace file.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gputrace_core::Timestamp;
use serde::{Deserialize, Serialize};

/// A stretch of time that a dump has yet to copy. Rings set it aside, and do not remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pin {
    pub from: Timestamp,
    pub until: Timestamp,
}

/// How parts are made and removed. Files are opened for both reading and writing.
pub trait PartFolder: Send + Sync {
    fn create(&self, path: &Path) -> io::Result<File>;

    fn open(&self, path: &Path) -> io::Result<File>;

    fn remove(&self, path: &Path);

    /// Those of all the run's processes.
    fn pins(&self) -> Vec<Pin> {
        Vec::new()
    }
}

/// A folder that the process can write to itself.
pub struct OwnFolder;

impl PartFolder for OwnFolder {
    fn create(&self, path: &Path) -> io::Result<File> {
        File::create_new(path)
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).open(path)
    }

    fn remove(&self, path: &Path) {
        let _ = std::fs::remove_file(path);
    }
}

pub struct PartFile {
    folder: Arc<dyn PartFolder>,
    path: PathBuf,
    /// `None` once the program has closed it.
    file: Option<File>,
    identity: (u64, u64),
    len: u64,
}

impl PartFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::create_in(Arc::new(OwnFolder), path)
    }

    pub fn create_in(folder: Arc<dyn PartFolder>, path: &Path) -> io::Result<Self> {
        Self::new(folder.create(path)?, folder, path, 0)
    }

    /// Opens a file to append after its first `len` bytes.
    pub fn reopen(path: &Path, len: u64) -> io::Result<Self> {
        Self::new(OwnFolder.open(path)?, Arc::new(OwnFolder), path, len)
    }

    fn new(file: File, folder: Arc<dyn PartFolder>, path: &Path, len: u64) -> io::Result<Self> {
        // ext4 writes a file out as it is closed if it was ever cut to nothing, even from nothing.
        if file.metadata()?.len() != len {
            file.set_len(len)?;
        }
        Ok(Self { folder, path: path.into(), identity: identity(&file)?, file: Some(file), len })
    }

    pub fn folder(&self) -> Arc<dyn PartFolder> {
        self.folder.clone()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> u64 {
        self.len
    }

    /// Appends all of the segment or none of it.
    pub fn append(&mut self, segment: &[u8]) -> io::Result<()> {
        match self.append_once(segment) {
            // The program closed the descriptor just as it was being used.
            Err(_) if !self.is_ours() => self.append_once(segment),
            result => result,
        }
    }

    fn append_once(&mut self, segment: &[u8]) -> io::Result<()> {
        if !self.is_ours() {
            // First, because the new descriptor may get the old one's number.
            std::mem::forget(self.file.take());
            *self = Self::new(self.folder.open(&self.path)?, self.folder(), &self.path, self.len)?;
        }
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        if let Err(error) = file.write_all_at(segment, self.len) {
            let _ = file.set_len(self.len);
            return Err(error);
        }
        self.len += segment.len() as u64;
        Ok(())
    }

    /// A program that closes every descriptor may have given our number to a file of its own.
    fn is_ours(&self) -> bool {
        self.file.as_ref().is_some_and(|file| identity(file).is_ok_and(|identity| identity == self.identity))
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        if !self.is_ours() {
            std::mem::forget(self.file.take());
        }
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
