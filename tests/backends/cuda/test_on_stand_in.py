"""CUDA's host logic, on the stand-in driver. That takes over a process, so it gets one of its own.

To run some of these tests directly, give pytest their files and `--driver stand-in`.
"""

import sys

import pytest

from tests.support import ROOT, need, run

OWN = ["backends/cuda/on_stand_in"]
SHARED = [
    "contract/test_arrays.py",
    "contract/test_copies_between_contexts.py",
    "contract/test_journal.py",
    "contract/test_asking_again.py",
    "contract/test_large_copies.py",
    "contract/test_launches.py",
    "contract/test_lifetime.py",
    "contract/test_new_queues.py",
    "contract/test_order.py",
    "contract/test_recording.py",
    "contract/test_run_time.py",
    "contract/test_sizes.py",
    "contract/test_services.py",
    "contract/test_generated_launches.py",
    "profiling/test_profile.py",
    "backends/cuda/test_contexts.py",
    "backends/cuda/test_kernels.py",
    "backends/cuda/test_order.py",
]
# The first is slow on the stand-in, and the others need green contexts.
LEFT_OUT = ["test_eight_threads", "test_each_part_runs", "test_parts_that_do_not_fit"]


@pytest.mark.parametrize(
    "paths",
    [
        pytest.param(OWN, id="its own"),
        pytest.param(SHARED, id="shared with real devices", marks=pytest.mark.slow),
    ],
)
def test_the_cuda_backend_passes_on_the_stand_in(paths):
    need("nvrtc")
    result = run(
        *(sys.executable, "-m", "pytest", "-q", "-rfE", "-p", "no:cacheprovider"),
        *("-k", " and ".join(f"not {name}" for name in LEFT_OUT)),
        *("--driver", "stand-in", *(f"tests/{path}" for path in paths)),
        cwd=ROOT,
        env={"CLENV_TEST_REQUIRE": "cuda", "PYTEST_ADDOPTS": None, "PYTEST_XDIST_WORKER": None},
    )
    assert result.returncode == 0, result.stdout + result.stderr
