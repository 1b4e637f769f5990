"""Closing waits for other threads' driver calls. None of this needs a GPU."""

import gc
import threading
import time
import weakref

import pytest

draining = pytest.importorskip("clenv.backends.cuda.draining")


def test_a_call_in_flight_ends_first():
    entered, ended = threading.Event(), []
    names = {
        "__name__": "clenv.backends.shortcut",
        "entered": entered,
        "ended": ended,
        "time": time,
    }
    exec("def launch(): entered.set(); time.sleep(0.1); ended.append(True)", names)
    thread = threading.Thread(target=names["launch"])
    thread.start()
    entered.wait()
    draining.wait_for_calls_in_flight()
    assert ended
    thread.join()


def test_the_closing_callers_arrays_are_not_kept_for_the_collector():
    def use():
        array = threading.Event()
        draining.wait_for_calls_in_flight()
        return weakref.ref(array)

    gc.disable()
    try:
        assert use()() is None
    finally:
        gc.enable()
