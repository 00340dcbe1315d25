//! How NVIDIA's libraries are opened and called.

use std::ffi::c_void;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

pub type Status = u32;
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;

/// Declares a table of C functions, and `resolve`, which fills it or names the symbol that is missing.
#[macro_export]
macro_rules! function_table {
    ($table:ident {
        $($name:ident = $symbol:literal ($($arg:ty),*);)+
        $(#[optional] $optional:ident = $optional_symbol:literal ($($optional_arg:ty),*);)*
    }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($arg),*) -> u32,)+
            $(pub $optional: Option<unsafe extern "C" fn($($optional_arg),*) -> u32>,)*
        }

        impl $table {
            /// Leaks the library: CUDA's libraries start threads, and cannot be unloaded.
            fn resolve(library: libloading::os::unix::Library) -> std::result::Result<Self, &'static str> {
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the signatures are those of NVIDIA's headers.
                #[allow(clippy::macro_metavars_in_unsafe, reason = "they are literals")]
                unsafe {
                    Ok(Self {
                        $($name: *library.get($symbol).map_err(|_| $symbol)?,)+
                        $($optional: library.get($optional_symbol).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

/// Calls a C function that answers through a pointer.
pub fn query<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut answer = T::default();
    (call(&mut answer) == SUCCESS).then_some(answer)
}

pub fn open_library(path: &Path, flags: i32) -> std::result::Result<Library, String> {
    // SAFETY: this runs the library's initialisers, as the program's own use of CUDA would.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | flags) }
        .map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
}
