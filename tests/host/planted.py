"""Spends time between launches in known ways. Arguments: the GPU's library, and how many steps."""

import ctypes
import gc
import os
import sys
import threading
import time

from torch.utils.data import dataloader

SECONDS = 0.015
gpu = ctypes.CDLL(sys.argv[1])
gc.disable()
litter = [[] for _ in range(150_000)]


def nap():
    time.sleep(SECONDS)  # planted: sleeping


def tokenize():
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:  # planted: running
        pass


def collect():
    gc.collect()  # planted: gc


def read():
    readable, writable = os.pipe()
    writer = threading.Timer(SECONDS, os.close, [writable])
    writer.start()
    os.read(readable, 1)  # planted: io
    os.close(readable)
    writer.join()


def load():
    dataloader.next_batch(SECONDS)  # planted: data_loader


def hog():
    ctypes.PyDLL(None).usleep(int(SECONDS * 1e6))  # planted: gil


def share():
    holder = threading.Thread(target=hog)
    holder.start()
    while holder.is_alive():
        time.sleep(0.001)


def train():
    for _ in range(int(sys.argv[2])):
        for work in [nap, tokenize, collect, read, load, share]:
            gpu.launch()
            work()
    gpu.launch()


gpu.start()
# Without the GIL, a thread that is not the first runs its own copy of the instructions.
trainer = threading.Thread(target=train)
trainer.start()
trainer.join()
