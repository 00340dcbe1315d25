//! Disassembly through AMD's code object manager, which comes with ROCm.
#![allow(unsafe_code, reason = "it calls comgr")]

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::Library;

const FILES: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
const SUCCESS: u32 = 0;

type ReadCode = unsafe extern "C" fn(u64, *mut u8, u64, *mut c_void) -> u64;
type TakeText = unsafe extern "C" fn(*const c_char, *mut c_void);
type TakeAddress = extern "C" fn(u64, *mut c_void);

#[derive(Clone, Copy)]
pub struct Comgr {
    create: unsafe extern "C" fn(*const c_char, ReadCode, TakeText, TakeAddress, *mut u64) -> u32,
    disassemble: unsafe extern "C" fn(u64, u64, *mut c_void, *mut u64) -> u32,
    destroy: unsafe extern "C" fn(u64) -> u32,
}

impl Comgr {
    /// Looks in `ROCM_PATH`, where the loader looks, in conda's environment, and in /opt/rocm.
    /// The error completes "there is no disassembly".
    pub fn find() -> Result<Self, String> {
        let lib_in = |variable| std::env::var_os(variable).map(|root| Path::new(&root).join("lib"));
        let folders = [lib_in("ROCM_PATH"), Some(PathBuf::new()), lib_in("CONDA_PREFIX"), Some("/opt/rocm/lib".into())];
        let mut problem = None;
        for path in folders.iter().flatten().flat_map(|folder| FILES.map(|file| folder.join(file))) {
            match Self::open(&path) {
                Ok(comgr) => return Ok(comgr),
                Err(error) if problem.is_none() && path.exists() => {
                    let cause = error.source().unwrap_or(&error);
                    problem = Some(format!("since comgr does not load: {cause}. Set ROCM_PATH to another ROCm."));
                }
                Err(_) => {}
            }
        }
        Err(problem.unwrap_or_else(|| "without ROCm's comgr. Install it, or set ROCM_PATH.".into()))
    }

    pub fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: these are the types in amd_comgr.h, and the library is never unloaded.
        unsafe {
            let library = ManuallyDrop::new(Library::new(path)?);
            Ok(Self {
                create: *library.get("amd_comgr_create_disassembly_info")?,
                disassemble: *library.get("amd_comgr_disassemble_instruction")?,
                destroy: *library.get("amd_comgr_destroy_disassembly_info")?,
            })
        }
    }

    /// `None` if this release does not know the chip.
    pub fn disassembler(self, chip: &str) -> Option<Disassembler> {
        let isa = CString::new(format!("amdgcn-amd-amdhsa--{chip}")).ok()?;
        let mut handle = 0;
        // SAFETY: the name and the handle outlive the call.
        let status = unsafe { (self.create)(isa.as_ptr(), read_code, take_text, ignore_address, &mut handle) };
        (status == SUCCESS).then(|| Disassembler { comgr: self, handle })
    }
}

pub struct Disassembler {
    comgr: Comgr,
    handle: u64,
}

struct Request<'a> {
    code: &'a [u8],
    text: String,
}

impl Disassembler {
    /// The text and the size of the instruction with which `code` begins.
    pub fn first_in(&self, code: &[u8]) -> Option<(String, usize)> {
        let mut request = Request { code, text: String::new() };
        let mut size = 0;
        // SAFETY: the handle is live, and the callbacks get this request.
        let status = unsafe { (self.comgr.disassemble)(self.handle, 0, (&raw mut request).cast(), &mut size) };
        (status == SUCCESS).then_some((request.text, size as usize))
    }
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        unsafe { (self.comgr.destroy)(self.handle) };
    }
}

unsafe extern "C" fn read_code(from: u64, to: *mut u8, size: u64, request: *mut c_void) -> u64 {
    // SAFETY: this is the request of the call in progress, and `to` has room for `size` bytes.
    unsafe {
        let code = (*request.cast::<Request<'_>>()).code;
        let rest = code.get(from as usize..).unwrap_or_default();
        let bytes = rest.len().min(size as usize);
        std::ptr::copy_nonoverlapping(rest.as_ptr(), to, bytes);
        bytes as u64
    }
}

unsafe extern "C" fn take_text(text: *const c_char, request: *mut c_void) {
    // SAFETY: this is the request of the call in progress, and the text ends in a NUL.
    unsafe { (*request.cast::<Request<'_>>()).text = CStr::from_ptr(text).to_string_lossy().trim().into() };
}

extern "C" fn ignore_address(_: u64, _: *mut c_void) {}
