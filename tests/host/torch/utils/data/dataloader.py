"""Stands in for PyTorch's, which is known by its path."""

import threading


def next_batch(seconds):
    threading.Event().wait(seconds)
