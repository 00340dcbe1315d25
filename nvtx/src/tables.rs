//! Puts our functions into the tables through which a library calls NVTX.

use std::ffi::{c_char, c_void};

use crate::text::EventAttributes;
use crate::{functions, listener};

const TABLE_CALLBACKS: u32 = 1;
const MODULE_CORE: u32 = 1;
const MODULE_CUDA: u32 = 2;
const MODULE_CUDART: u32 = 4;
const MODULE_CORE2: u32 = 5;

/// What NVTX passes to `InitializeInjectionNvtx2`.
pub type GetExportTable = unsafe extern "C" fn(table: u32) -> *const c_void;

#[repr(C)]
struct CallbackTable {
    size: usize,
    module_functions: Option<unsafe extern "C" fn(module: u32, table: *mut *mut *mut *const (), len: *mut u32) -> i32>,
}

/// Fills the function tables of one library that uses NVTX.
///
/// # Safety
/// `get_table` is what NVTX passed to `InitializeInjectionNvtx2`.
pub unsafe fn install(get_table: GetExportTable) -> bool {
    type Narrow = *const c_char;
    type Wide = *const u32;
    type Ex = *const EventAttributes;
    let entries = [
        (MODULE_CORE, 1, functions::mark::<Ex> as *const ()),
        (MODULE_CORE, 2, functions::mark::<Narrow> as _),
        (MODULE_CORE, 3, functions::mark::<Wide> as _),
        (MODULE_CORE, 4, functions::start::<Ex> as _),
        (MODULE_CORE, 5, functions::start::<Narrow> as _),
        (MODULE_CORE, 6, functions::start::<Wide> as _),
        (MODULE_CORE, 7, functions::end as _),
        (MODULE_CORE, 8, functions::push::<Ex> as _),
        (MODULE_CORE, 9, listener::push as _),
        (MODULE_CORE, 10, functions::push::<Wide> as _),
        (MODULE_CORE, 11, listener::pop as _),
        (MODULE_CORE, 12, functions::name_category::<Narrow> as _),
        (MODULE_CORE, 13, functions::name_category::<Wide> as _),
        (MODULE_CORE, 14, functions::name_thread::<Narrow> as _),
        (MODULE_CORE, 15, functions::name_thread::<Wide> as _),
        (MODULE_CORE2, 1, functions::domain_mark::<Ex> as _),
        (MODULE_CORE2, 2, functions::domain_start::<Ex> as _),
        (MODULE_CORE2, 3, functions::domain_end as _),
        (MODULE_CORE2, 4, functions::domain_push::<Ex> as _),
        (MODULE_CORE2, 5, functions::domain_pop as _),
        (MODULE_CORE2, 6, functions::name_resource as _),
        (MODULE_CORE2, 8, functions::domain_name_category::<Narrow> as _),
        (MODULE_CORE2, 9, functions::domain_name_category::<Wide> as _),
        (MODULE_CORE2, 10, functions::register_string::<Narrow> as _),
        (MODULE_CORE2, 11, functions::register_string::<Wide> as _),
        (MODULE_CORE2, 12, functions::create_domain::<Narrow> as _),
        (MODULE_CORE2, 13, functions::create_domain::<Wide> as _),
        (MODULE_CUDA, 5, functions::name_stream::<Narrow> as _),
        (MODULE_CUDA, 6, functions::name_stream::<Wide> as _),
        (MODULE_CUDART, 3, functions::name_stream::<Narrow> as _),
        (MODULE_CUDART, 4, functions::name_stream::<Wide> as _),
    ];
    // SAFETY: NVTX gives a table of `len` places, each null or the address of a function pointer. It turns the
    // functions that we leave alone into no-ops.
    unsafe {
        let callbacks = get_table(TABLE_CALLBACKS).cast::<CallbackTable>().as_ref();
        let Some(module_functions) = callbacks.and_then(|table| table.module_functions) else { return false };
        for (module, index, function) in entries {
            let mut table = std::ptr::null_mut();
            let mut len = 0;
            if module_functions(module, &mut table, &mut len) != 0
                && index < len
                && let Some(place) = table.add(index as usize).read().as_mut()
            {
                *place = function;
            }
        }
    }
    true
}
