"""Runs native.c, built as the library ./native, on a thread that Python does not know."""

import ctypes

libc = ctypes.CDLL(None)
thread = ctypes.c_ulong()
assert libc.pthread_create(ctypes.byref(thread), None, ctypes.CDLL("./native").main, ctypes.c_void_p(1)) == 0
assert libc.pthread_join(thread, None) == 0
