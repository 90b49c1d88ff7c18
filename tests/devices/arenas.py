"""The arena that TFLite Micro really needs for a file, and our statement of it."""

import faulthandler
import json
import multiprocessing
import os

from tflite_micro.python.tflite_micro import runtime

from . import models

#: The arena's buffers are aligned to this, so no finer size counts.
STEP = 16


def allocate(path, arena_bytes):
    # A failure is expected here, and needs no report.
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    runtime.Interpreter.from_file(str(path), arena_size=arena_bytes)


def suffices(path, arena_bytes):
    """Whether the interpreter starts, after which it asks for no more. That is tried in another process, since some
    kernels crash when they get no memory."""
    process = multiprocessing.get_context("fork").Process(target=allocate, args=(path, arena_bytes))
    process.start()
    process.join()
    return process.exitcode == 0


def need(path, enough):
    """The least arena in which the file runs. That must be at most `enough`, and within a tenth of it."""
    assert suffices(path, enough), f"it does not run in {enough} bytes"
    too_few = int(enough / 1.1)
    assert not suffices(path, too_few), f"it runs in {too_few} bytes, far below {enough}"
    return least_between(path, too_few, enough)


def least_between(path, too_few, enough):
    too_few -= too_few % STEP
    while enough - too_few > STEP:
        middle = (too_few + enough) // (2 * STEP) * STEP
        if suffices(path, middle):
            enough = middle
        else:
            too_few = middle
    return enough


def converted(subject, result):
    """Converts to int8 for TFLite Micro, and gives what is stated of the result's memory."""
    return json.loads(models.quantize(subject, "micro", result, "--io", "int8", "--json").stdout)["memory"]


def check(subject, result):
    """Gives the stated arena, the need of our file, and that of TFLiteConverter's if that runs in twice as much."""
    stated = converted(subject, result)["arena_bytes"]
    our_need = need(result, enough=stated)
    peers = models.peers(subject)
    assert not suffices(peers, our_need - STEP), "TFLiteConverter's file needs less"
    peers_need = least_between(peers, our_need - STEP, 2 * our_need) if suffices(peers, 2 * our_need) else None
    print(f"stated {stated}, need {our_need}, TFLiteConverter's {peers_need}")
    return stated, our_need, peers_need
