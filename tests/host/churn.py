"""Makes and drops threads, code objects, libraries and processes as fast as it can, and prints what they computed.

Arguments: the GPU's library and a plugin. The function f_N is in the file gen_N.py, on line 2 + N % 7.
"""

import _ctypes
import ctypes
import gc
import os
import sys
import threading

gpu = ctypes.CDLL(sys.argv[1])
totals = []


def generated(number, inner):
    scope = {"inner": inner}
    blank = "\n" * (number % 7)
    exec(compile(f"def f_{number}(depth):\n{blank} return inner(depth) + {number}", f"gen_{number}.py", "exec"), scope)
    return scope.pop(f"f_{number}")


def descend(depth, number):
    if depth == 0:
        return sum(value for value in range(300))
    return sum(map(generated(number, lambda depth: descend(depth - 1, number + 1)), [depth]))


def through_plugin():
    plugin = ctypes.CDLL(sys.argv[2])
    plugin.enter(ctypes.CFUNCTYPE(None)(lambda: os.sched_yield()))
    _ctypes.dlclose(plugin._handle)


def work(first):
    gpu.launch()
    totals.append(sum(descend(8, first + 10 * turn) for turn in range(6)))
    through_plugin()


gpu.start()
for wave in range(25):
    workers = [threading.Thread(target=work, args=[1000 * wave + 100 * index]) for index in range(4)]
    for worker in workers:
        worker.start()
    work(1000 * wave + 500)
    for worker in workers:
        worker.join()
    gc.collect(wave % 3)
    if os.fork() == 0:
        through_plugin()
        os._exit(7)
    totals.append(os.wait()[1])
print(sum(totals))
