"""Launches from known call chains, and prints Python's own view of each. Arguments: the probe, a plugin, a chain."""

import asyncio
import atexit
import ctypes
import gc
import sys
import threading

probe = ctypes.CDLL(sys.argv[1])
plugin = ctypes.CDLL(sys.argv[2])
views = []


def view(frame):
    while frame:
        code = frame.f_code
        yield f"{getattr(code, 'co_qualname', code.co_name)} {code.co_filename}:{frame.f_lineno or 0}"
        frame = frame.f_back


def launch(library=probe):
    # One line, so that both views name the same one.
    views.append((library.launch(), list(view(sys._getframe())))[1])


def report():
    print(*("|".join(reversed(frames)) for frames in views), sep="\n", flush=True)
    probe.report()


class Model:
    def __init__(self):
        launch()

    def __call__(self):
        return self.forward(
            1,
            [launch() for _ in range(1)],
        )

    def forward(self, *_):
        launch(ctypes.PyDLL(sys.argv[1]))  # This one keeps the GIL.


class Garbage:
    def __del__(self):
        launch()


def calls():
    # Often enough for the interpreter to specialise each call.
    for _ in range(100):
        Model()()


def generators():
    def inner():
        yield launch()
        try:
            yield
        except KeyError:
            launch()
        yield

    def outer():
        yield from inner()

    async def task():
        await asyncio.sleep(0)
        launch()

    running = outer()
    next(running)
    next(running)
    running.throw(KeyError)
    asyncio.run(task())


def names():
    class Subclass(str):
        pass

    for name, file in [("größe", "é.py"), ("训练", "模型.py"), ("𠀀", "🚀.py"), ("plain", Subclass("subclass.py"))]:
        scope = {"launch": launch}
        exec(f"def {name}(): launch()", scope)
        scope[name].__code__ = scope[name].__code__.replace(co_filename=file)
        scope[name]()


def lines():
    far = "\n" * 5000
    source = f"launch()\nfor _ in range(2):{far} launch({far})\n" + "x = 1; launch()\n" * 300
    exec(compile(source, "long.py", "exec"))


def reuse():
    addresses = []
    for index in range(300):
        source = "\n" * (index % 3) + "launch()"
        code = compile(source, f"file{index // 3 % 2}.py", "exec")
        addresses.append(id(code))
        exec(code)
        del code
        if "t" in sys.abiflags:
            gc.collect()  # Without the GIL, nothing else frees code.
    assert len(set(addresses)) < 100, "few addresses were used again"


def collections():
    # Finalisers then run in the middle of calls, when the newest frame may not be set up.
    def closure(value):
        yield lambda: value

    gc.set_threshold(1)
    for index in range(200):
        cycle = Garbage()
        cycle.cycle = cycle
        del cycle
        next(closure(index))
    gc.collect()


def threads():
    def work(depth):
        return work(depth - 1) if depth else [launch() for _ in range(50)]

    workers = [threading.Thread(target=work, args=[depth]) for depth in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def recursion(depth=500):
    return recursion(depth - 1) if depth else launch()


def through_c(function):
    plugin.enter(ctypes.CFUNCTYPE(None)(function))


def innermost():
    plugin.enter(probe.launch)


def called_back():
    sorted([0], key=lambda _: innermost())


def mixed():
    for _ in range(100):
        through_c(called_back)


def native_recursion(depth=40):
    return through_c(lambda: native_recursion(depth - 1)) if depth else launch()


def native_thread():
    libc = ctypes.CDLL(None)
    thread = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, plugin.enter, probe.launch)
    libc.pthread_join(thread, None)


def exiting():
    libc = ctypes.CDLL(None)
    atexit.register(launch)
    # These two run once the interpreter is gone.
    libc.on_exit(probe.report, None)
    libc.on_exit(probe.launch, None)


atexit.register(report)
globals()[sys.argv[3]]()
