//! The few functions of CPython's stable ABI that it takes to read a module's children. None runs the program's code.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use gputrace_process::guest::c_bytes;

/// A `PyObject*`. Zero is an error.
pub type Object = usize;
/// Gets the number that it was made with, and the weak reference.
pub type Callback = unsafe extern "C" fn(Object, Object) -> Object;

const ONE_ARGUMENT: c_int = 8;

#[repr(C)]
pub struct MethodDef(*const c_char, Callback, c_int, usize);

// SAFETY: its name is a constant, and Python only reads it.
unsafe impl Sync for MethodDef {}

impl MethodDef {
    pub const fn new(callback: Callback) -> Self {
        Self(c"gputrace_forget".as_ptr(), callback, ONE_ARGUMENT, 0)
    }
}

macro_rules! api {
    ($($name:ident: fn($($parameter:ty),*) $(-> $result:ty)?;)+) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $($name: unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?,)+
        }

        impl Api {
            /// PyTorch needs these among the global symbols too.
            pub fn find() -> Option<Self> {
                Some(Self { $($name: {
                    let address = symbol(concat!(stringify!($name), "\0"))?;
                    // SAFETY: the stable ABI gives it this signature.
                    unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?>(address) }
                },)+ })
            }
        }
    };
}

api! {
    PyGILState_Ensure: fn() -> c_int;
    PyGILState_Release: fn(c_int);
    PyErr_Fetch: fn(*mut Object, *mut Object, *mut Object);
    PyErr_Restore: fn(Object, Object, Object);
    PyErr_Clear: fn();
    Py_DecRef: fn(Object);
    PyBool_FromLong: fn(i64) -> Object;
    PyLong_FromSize_t: fn(usize) -> Object;
    PyLong_AsSize_t: fn(Object) -> usize;
    PyUnicode_FromString: fn(*const c_char) -> Object;
    PyUnicode_AsUTF8AndSize: fn(Object, *mut isize) -> *const c_char;
    PyObject_Type: fn(Object) -> Object;
    PyObject_GenericGetAttr: fn(Object, Object) -> Object;
    PyDict_Items: fn(Object) -> Object;
    PyList_Size: fn(Object) -> isize;
    PyList_GetItem: fn(Object, isize) -> Object;
    PyTuple_GetItem: fn(Object, isize) -> Object;
    PyCFunction_NewEx: fn(*const MethodDef, Object, Object) -> Object;
    PyWeakref_NewRef: fn(Object, Object) -> Object;
}

fn symbol(name: &str) -> Option<*mut c_void> {
    // SAFETY: the name is terminated. A failed look-up must leave no error for the program to find.
    let address = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast());
        libc::dlerror();
        address
    };
    if address.is_null() { None } else { Some(address) }
}

impl Api {
    /// Waits for the GIL. Any exception that is on its way is set aside meanwhile.
    ///
    /// # Safety
    /// The calling thread runs Python code further out, and holds no lock that a holder of the GIL may want.
    pub unsafe fn with_gil(&self, body: impl FnOnce(&Gil<'_>)) {
        let [mut kind, mut value, mut traceback] = [0; 3];
        // SAFETY: by the caller's promise.
        let state = unsafe {
            let state = (self.PyGILState_Ensure)();
            (self.PyErr_Fetch)(&mut kind, &mut value, &mut traceback);
            state
        };
        body(&Gil { api: self, state, exception: [kind, value, traceback] });
    }

    /// For a [`Callback`]: gives up the weak reference. Returns the number, and what the callback must return.
    ///
    /// # Safety
    /// The two are the callback's arguments.
    pub unsafe fn end_watch(&self, number: Object, reference: Object) -> (usize, Object) {
        // SAFETY: Python holds the GIL and both objects during the call, and `watch` left us a reference.
        unsafe {
            let number = (self.PyLong_AsSize_t)(number);
            (self.Py_DecRef)(reference);
            (number, (self.PyBool_FromLong)(0))
        }
    }
}

/// The objects that its methods take must be alive.
pub struct Gil<'a> {
    api: &'a Api,
    state: c_int,
    exception: [Object; 3],
}

impl Drop for Gil<'_> {
    fn drop(&mut self) {
        let [kind, value, traceback] = self.exception;
        // SAFETY: these undo `with_gil`.
        unsafe {
            (self.api.PyErr_Restore)(kind, value, traceback);
            (self.api.PyGILState_Release)(self.state);
        }
    }
}

struct Owned<'a>(&'a Api, Object);

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        // SAFETY: it is our reference, and lives within the GIL.
        unsafe { (self.0.Py_DecRef)(self.1) };
    }
}

impl Gil<'_> {
    pub fn class_name(&self, object: Object) -> Option<String> {
        // SAFETY: the GIL is held, and the object is alive.
        let class = self.owned(unsafe { (self.api.PyObject_Type)(object) })?;
        self.text(self.attribute(class.1, c"__name__")?.1)
    }

    /// Visits each entry of the dictionary `_modules` with its name. One may be `None`.
    pub fn for_each_child(&self, module: Object, visit: &mut dyn FnMut(&str, Object)) -> Option<()> {
        let children = self.attribute(module, c"_modules")?;
        // SAFETY: the GIL is held. The first call checks its argument, and the list of pairs is ours alone.
        unsafe {
            let items = self.owned((self.api.PyDict_Items)(children.1))?;
            for index in 0..(self.api.PyList_Size)(items.1) {
                let pair = (self.api.PyList_GetItem)(items.1, index);
                if let Some(name) = self.text((self.api.PyTuple_GetItem)(pair, 0)) {
                    visit(&name, (self.api.PyTuple_GetItem)(pair, 1));
                }
            }
        }
        Some(())
    }

    /// Has `method` called with the object's address as it dies.
    pub fn watch(&self, object: Object, method: &'static MethodDef) -> Option<()> {
        // SAFETY: the GIL is held, and the objects are alive.
        unsafe {
            let address = self.owned((self.api.PyLong_FromSize_t)(object))?;
            let callback = self.owned((self.api.PyCFunction_NewEx)(method, address.1, 0))?;
            // A weak reference calls back only if it is still there.
            std::mem::forget(self.owned((self.api.PyWeakref_NewRef)(object, callback.1))?);
        }
        Some(())
    }

    /// Passes over any `__getattr__`.
    fn attribute(&self, object: Object, name: &CStr) -> Option<Owned<'_>> {
        // SAFETY: the GIL is held, and the objects are alive.
        unsafe {
            let name = self.owned((self.api.PyUnicode_FromString)(name.as_ptr()))?;
            self.owned((self.api.PyObject_GenericGetAttr)(object, name.1))
        }
    }

    fn text(&self, string: Object) -> Option<String> {
        // SAFETY: the GIL is held. The call checks its argument, which owns the bytes.
        unsafe {
            let bytes = (self.api.PyUnicode_AsUTF8AndSize)(string, null_mut());
            self.unless_error(bytes as usize)?;
            Some(String::from_utf8_lossy(c_bytes(bytes)).into())
        }
    }

    fn owned(&self, result: Object) -> Option<Owned<'_>> {
        Some(Owned(self.api, self.unless_error(result)?))
    }

    fn unless_error(&self, result: usize) -> Option<usize> {
        if result == 0 {
            // SAFETY: the GIL is held.
            unsafe { (self.api.PyErr_Clear)() };
            return None;
        }
        Some(result)
    }
}
