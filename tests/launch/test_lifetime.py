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
    assert ended
    thread.join()
    with pytest.raises(StateError, match="closed"):
        lifetime.call(work)


def test_closing_inside_a_call_releases_at_its_end():
    lifetime, released = Lifetime(), []
    assert (
        lifetime.call(lambda: (lifetime.close(lambda: released.append(1)), len(released)))[1] == 0
    )
    assert released == [1]
