"""`clenv.load()` where there is no file."""

import pytest

import clenv
from tests.support import need


def test_pyopencl_ctx_has_a_say_until_there_is_a_file(write, monkeypatch):
    need("opencl")
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(clenv.SelectionError, match="PYOPENCL_CTX"):
        clenv.load()
    write("clenv.yaml", "")
    with clenv.load() as env:
        assert env.info().facts.is_usable
