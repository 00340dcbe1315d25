"""Calls modules as PyTorch does, and prints the name of each as a launch in it would have it. Argument: the probe."""

import ctypes
import gc
import sys
import threading

probe = ctypes.CDLL(sys.argv[1])
code = """class Module:
    def __init__(self, body=None, **children):
        self._modules, self.body = children, body or probe.print_module
    def __getattr__(self, name):
        return self._modules[name]
    def _wrapped_call_impl(self, *args):
        return self.body(*args)
    __call__ = _wrapped_call_impl
"""
scope = {"probe": probe}
exec(compile(code, "/größe€/torch/nn/modules/module.py", "exec"), scope)
Module = scope["Module"]
Net, Loss = (type(name, (Module,), {}) for name in ["Net", "Loss"])


def new_net():
    shared = Module()
    net = Net(lambda: net.blocks.größe(), absent=None, blocks=Module(größe=shared), again=shared)
    shared._modules["circle"] = net
    return net


probe.print_module()
first, second = new_net(), new_net()
first()
second()
first._modules["late"] = Module()
first.body = lambda: (first.late(), Loss()(), probe.print_module())
thread = threading.Thread(target=first, name="other")
thread.start()
thread.join()
first = second = thread = None
gc.collect()
for kind in [Loss, Net] * 100:
    kind()()
