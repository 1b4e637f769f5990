"""Closing waits for the calls that other threads have begun, and refuses later ones."""

import threading
import time

import pytest

from clenv import StateError
from clenv.launch.lifetime import Lifetime


def test_a_call_in_flight_ends_first():
    lifetime, entered, ended = Lifetime(), threading.Event(), []

    def work():
        entered.set()
        time.sleep(0.1)
        ended.append(True)

    thread = threading.Thread(target=lifetime.call, args=(work,))
    thread.start()
    entered.wait()
    lifetime.close()
    assert lifetime.wait_for_calls()
    assert ended
    thread.join()
    with pytest.raises(StateError, match="closed"):
        lifetime.call(work)


def test_a_thread_does_not_wait_for_its_own_call():
    lifetime = Lifetime()
    assert lifetime.call(lambda: (lifetime.close(), lifetime.wait_for_calls())[1]) is False
    assert lifetime.wait_for_calls()
