"""What is known of CUDA with no driver."""

from __future__ import annotations

from clenv.traits import Dialect, Traits

TRAITS = Traits(
    title="CUDA",
    suffixes=(".cu", ".cuh", ".ptx", ".cubin", ".fatbin", ".ltoir"),
    keyword="__global__",
    kernel_pattern="__global__",
    not_installed=(
        "cuda-python cannot be imported ({}). For an NVIDIA GPU, install the extra "
        "pyclenv[cuda], or pyclenv[cuda12] for a driver before 580 or a card before Turing."
    ),
    packages=(
        "cuda-bindings",
        "cuda-toolkit",
        "nvidia-cuda-nvrtc",
        "nvidia-cuda-nvrtc-cu12",
        "nvidia-nvjitlink",
        "nvidia-nvjitlink-cu12",
    ),
    build_variables=("CUDA_FORCE_PTX_JIT",),
    hiding_variables=("CUDA_VISIBLE_DEVICES",),  # NVIDIA's OpenCL obeys it too
    build_effects={
        "CUDA_FORCE_PTX_JIT": (
            "makes the CUDA driver ignore compiled code, which is what clenv loads"
        ),
        "CUDA_DISABLE_PTX_JIT": "stops the CUDA driver from loading PTX",
        "CUDA_CACHE_DISABLE": "makes NVIDIA's driver compile afresh each time",
    },
    dialect=Dialect(raw_strings=True, digit_separators=True),
)
