"""Reads what processes use."""

import os
from contextlib import contextmanager

import psutil

KIB, MIB = 1 << 10, 1 << 20


def percentile(values, percent):
    return sorted(values)[min(len(values) - 1, len(values) * percent // 100)]


class Meter:
    """Of some started processes and their children."""

    def __init__(self, *processes):
        parents = [psutil.Process(process.popen.pid) for process in processes]
        self._all = parents + [child for parent in parents for child in parent.children(recursive=True)]

    def cpu(self):
        """Seconds so far, in user code and in the kernel."""
        return sum(sum(process.cpu_times()[:2]) for process in self._all)

    def memory(self):
        """Resident bytes."""
        return sum(process.memory_info().rss for process in self._all)


@contextmanager
def on_core(index):
    """Pins this process meanwhile, and for good those that it starts. macOS has no way to."""
    if not CORES:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {CORES[index]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
