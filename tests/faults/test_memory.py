"""Memory that really runs out gives an error, and the environment goes on working."""

import numpy as np
import pytest

from clenv import DriverError


def test_the_cuda_drivers_own_refusal_leaves_the_context_usable(cuda):
    with cuda.build() as env:
        info = env.info()
        kept = info.to_device(np.arange(3))
        with pytest.raises(DriverError, match="OUT_OF_MEMORY.*smaller arrays"):
            info.empty(cuda.facts.global_mem_size + (1 << 30), np.uint8)
        assert info.to_host(kept).tolist() == [0, 1, 2]


def test_an_array_past_the_largest_opencl_buffer_is_refused(opencl):
    if opencl.platform != "Portable Computing Language":
        pytest.skip("other drivers allow buffers larger than they state")
    with opencl.build() as env:
        info = env.info()
        with pytest.raises(DriverError, match="smaller arrays"):
            info.empty(opencl.facts.max_mem_alloc_size + 1, np.uint8)
        assert info.to_host(info.to_device([1]))[0] == 1
