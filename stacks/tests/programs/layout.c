// Compiles only if the OUR_ macros, which src/python/layout.rs defines, agree with this Python's headers.
#define Py_BUILD_CORE
#include <stddef.h>
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_pystate.h>
#include <internal/pycore_runtime.h>

#define SAME(ours, theirs) _Static_assert(OUR_##ours == (theirs), #ours)
#define AT(ours, type, field, bytes)  \
  SAME(ours, offsetof(type, field)); \
  _Static_assert(sizeof(((type *)0)->field) == bytes, #field)

SAME(MINOR, PY_MINOR_VERSION);
AT(OBJECT_TYPE, PyObject, ob_type, 8);
AT(LENGTH, PyVarObject, ob_size, 8);
AT(LENGTH, PyASCIIObject, length, 8);
AT(AFTER_HASH, PyBytesObject, ob_sval, 1);
AT(AFTER_HASH, PyASCIIObject, state, 4);
SAME(ASCII_DATA, sizeof(PyASCIIObject));
SAME(STR_DATA, sizeof(PyCompactUnicodeObject));
AT(STR_DATA, PyUnicodeObject, data, 8);
AT(CODE_FILE, PyCodeObject, co_filename, 8);
AT(CODE_FIRST_LINE, PyCodeObject, co_firstlineno, 4);
AT(CODE_LINES, PyCodeObject, co_linetable, 8);
AT(THREAD_NEXT, PyThreadState, next, 8);
AT(THREAD_INTERPRETER, PyThreadState, interp, 8);
AT(THREAD_PTHREAD, PyThreadState, thread_id, 8);
AT(INTERPRETER_COLLECTING, PyInterpreterState, gc.collecting, 4);
AT(GIL_HOLDER, struct _gil_runtime_state, last_holder, 8);
AT(GIL_LOCKED, struct _gil_runtime_state, locked, 4);
// Its locks are larger on Arm, where what lies beyond this is only for handing the GIL over.
_Static_assert(OUR_GIL_BYTES <= sizeof(struct _gil_runtime_state), "GIL_BYTES");
_Static_assert(OUR_GIL_BYTES > offsetof(struct _gil_runtime_state, switch_cond), "GIL_BYTES");

#if PY_MINOR_VERSION == 10
AT(CURRENT_FRAME, PyThreadState, frame, 8);
AT(THREAD_CFRAME, PyThreadState, cframe, 8);
AT(CFRAME_PREVIOUS, CFrame, previous, 8);
AT(FRAME_PREVIOUS, PyFrameObject, f_back, 8);
AT(FRAME_CODE, PyFrameObject, f_code, 8);
AT(FRAME_LOCALS, PyFrameObject, f_localsplus, 8);
AT(FRAME_INSTRUCTION, PyFrameObject, f_lasti, 4);
AT(CODE_NAME, PyCodeObject, co_name, 8);
AT(INTERPRETER_THREADS, PyInterpreterState, tstate_head, 8);
#else
#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif
AT(INTERPRETER_THREADS, PyInterpreterState, threads.head, 8);
AT(FRAME_PREVIOUS, _PyInterpreterFrame, previous, 8);
AT(FRAME_LOCALS, _PyInterpreterFrame, localsplus, 8);
AT(FRAME_OWNER, _PyInterpreterFrame, owner, 1);
SAME(OWNED_BY_GENERATOR, FRAME_OWNED_BY_GENERATOR);
AT(CODE_NAME, PyCodeObject, co_qualname, 8);
AT(CODE_FIRST_TRACEABLE, PyCodeObject, _co_firsttraceable, 4);
AT(CODE_INSTRUCTIONS, PyCodeObject, co_code_adaptive, 1);
#endif

#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
AT(THREAD_CFRAME, PyThreadState, cframe, 8);
AT(CURRENT_FRAME, _PyCFrame, current_frame, 8);
AT(CFRAME_PREVIOUS, _PyCFrame, previous, 8);
AT(FRAME_CODE, _PyInterpreterFrame, f_code, 8);
AT(FRAME_INSTRUCTION, _PyInterpreterFrame, prev_instr, 8);
#endif

#if PY_MINOR_VERSION >= 12
AT(CODE_VERSION, PyCodeObject, co_version, 4);
AT(GIL, PyInterpreterState, ceval.gil, 8);
#else
SAME(GIL, offsetof(_PyRuntimeState, ceval.gil));
#endif

#if PY_MINOR_VERSION >= 14
SAME(OWNED_BY_C_STACK, FRAME_OWNED_BY_INTERPRETER);
SAME(REFERENCE_TAGS, Py_INT_TAG);
#elif PY_MINOR_VERSION >= 12
SAME(OWNED_BY_C_STACK, FRAME_OWNED_BY_CSTACK);
#endif

#ifdef Py_GIL_DISABLED
AT(THREAD_STATUS, PyThreadState, state, 4);
SAME(THREAD_ATTACHED, _Py_THREAD_ATTACHED);
SAME(THREAD_SUSPENDED, _Py_THREAD_SUSPENDED);
#if PY_MINOR_VERSION >= 14
AT(FRAME_COPY, _PyInterpreterFrame, tlbc_index, 4);
AT(CODE_COPIES, PyCodeObject, co_tlbc, 8);
AT(COPIES_ENTRIES, _PyCodeArray, entries[0], 8);
#endif
#endif

#if PY_MINOR_VERSION <= 12
SAME(GC_GENERATIONS, offsetof(PyInterpreterState, gc.generations[0].head));
AT(GC_FIRST_GENERATION, PyInterpreterState, gc.generation0, 8);
#else
AT(TOLD_THREADS, _PyRuntimeState, debug_offsets.interpreter_state.threads_head, 8);
AT(TOLD_GC, _PyRuntimeState, debug_offsets.interpreter_state.gc, 8);
AT(TOLD_COLLECTING, _PyRuntimeState, debug_offsets.gc.collecting, 8);
AT(CURRENT_FRAME, PyThreadState, current_frame, 8);
AT(FRAME_CODE, _PyInterpreterFrame, f_executable, 8);
AT(FRAME_INSTRUCTION, _PyInterpreterFrame, instr_ptr, 8);
#endif
