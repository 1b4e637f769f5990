"""Closing takes nothing from another library."""

import numpy as np
import pytest

from tests.support import portable


def test_torch_tensors_outlive_the_environment(cuda):
    torch = pytest.importorskip("torch")
    theirs = torch.ones(4, device="cuda")
    program = portable("KERNEL add(GLOBAL float *x) { x[ID(0)] += 1; }")
    with cuda.build(programs={"p": program}) as env:
        env.info().kernel("add")(theirs, size=4)
        ours = torch.from_dlpack(env.info().to_device(np.arange(4, dtype=np.float32)))
    assert (theirs + ours).tolist() == [2, 3, 4, 5]
