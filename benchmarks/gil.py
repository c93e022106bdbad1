"""The share of processor time for which the GIL is held. Its inverse caps the threads that help."""

import ctypes
import gc
import os
import re
import subprocess
import tempfile
import time

RATE, SECONDS = 500, 6
_SET_PTRACER = 0x59616D61  # Lets this process's children attach to it, where Yama forbids that.


def held_share(one_pass, py_spy, spare_core):
    """Repeat a pass while py-spy samples it from a core of its own.

    On a shared core, py-spy would run just when a thread makes a system call, which those that
    hold the GIL do most. A sample that fails counts as held, since a changing stack is the cause.
    """
    one_pass()
    gc.collect()  # The first full collection goes through all that the imports have made.
    ctypes.CDLL(None).prctl(_SET_PTRACER, os.getpid(), 0, 0, 0)
    options = f"--gil --nonblocking --rate {RATE} --duration {SECONDS} --pid {os.getpid()}"
    command = ["taskset", "-c", str(spare_core), py_spy, "record", *options.split()]
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = subprocess.Popen([*command, "-f", "raw", "-o", stacks.name], stdout=-1, text=True)
        work, began = time.process_time(), time.perf_counter()
        while spy.poll() is None:
            one_pass()
        busy = (time.process_time() - work) / (time.perf_counter() - began)
        held = sum(int(line.split()[-1]) for line in stacks)
    failed = int(re.search(r"Errors: (\d+)", spy.stdout.read())[1])
    return (held + failed) / (RATE * SECONDS * busy)
