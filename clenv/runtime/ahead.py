"""Building a file's programs into the cache, ahead of the run that needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from clenv.building import cache
from clenv.building.recipe import Recipe
from clenv.config.choices import Api
from clenv.errors import BuildError, ClenvError, ConfigError, DriverError, abridge
from clenv.planning.plan import Plan
from clenv.planning.wishes import Wishes
from clenv.runtime.resources import Progress, Resources
from clenv.runtime.threads import started

Status = Literal["compiled", "cached", "nothing_to_cache", "needs_device"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of one program. `entry` is what the cache now holds for it."""

    program: str
    api: Api
    devices: tuple[str, ...]
    status: Status
    entry: cache.Entry | None


# Builds the program at an index, and returns its entry and whether that was in the cache.
_Work = Callable[[int], tuple[cache.Entry | None, bool]]


def build_here(recipe: Recipe, progress: Progress) -> list[Outcome]:
    """Build every program, lazy or not, for this machine's devices."""
    _check_cache()
    layout = recipe.config.layout
    # Opened with none built, so that progress covers the slow fetch of each one's binaries.
    lazy = layout._replace(programs=tuple(p._replace(lazy=True) for p in layout.programs))
    unbuilt = replace(recipe, config=replace(recipe.config, layout=lazy))
    with closing(Resources(unbuilt, Wishes(), {})) as resources:

        def work(index: int) -> tuple[cache.Entry | None, bool]:
            program = resources.program(index)
            entry = program.cache_entry()
            # CUDA has stored its own, under a key that also covers the compiler.
            if entry and resources.plan._api(layout.programs[index].context) == "opencl":
                cache.store(entry)
            return entry, program.cached

        every = range(len(layout.programs))
        return _run(resources.plan, work, every, resources.worth_threads(every), progress)


def build_elsewhere(recipe: Recipe, plan: Plan, progress: Progress) -> list[Outcome]:
    """Compile the CUDA programs for a plan's GPUs, with no driver. OpenCL's cannot be."""
    _check_cache()
    programs = recipe.config.layout.programs
    on_cuda = [i for i, program in enumerate(programs) if plan._api(program.context) == "cuda"]

    def work(index: int) -> tuple[cache.Entry | None, bool]:
        facts = plan._found(programs[index].context).facts
        if facts.compute_capability is None:
            raise ConfigError(
                f"the inventory gives no compute_capability for {facts.name}, and program "
                f"{programs[index].name!r} cannot be compiled without it. "
                'Add it, as in "compute_capability": "9.0".'
            )
        try:
            from clenv.backends.cuda.images import build_image
        except ImportError as error:
            raise DriverError(
                f"compiling CUDA needs cuda-python, which cannot be imported ({error}). "
                "Install the extra pyclenv[cuda], or pyclenv[cuda12] if the GPU's machine has that."
            ) from None
        image = build_image(recipe.snapshots[index]["cuda"], facts.compute_capability, facts.name)
        return image.cache_entry, image.cached

    return _run(plan, work, on_cuda, on_cuda, progress)


def _run(
    plan: Plan, work: _Work, possible: Sequence[int], threaded: Sequence[int], progress: Progress
) -> list[Outcome]:
    outcomes = []
    with cache.tracking() as used, started(work, threaded) as futures:
        for index, program in enumerate(plan._layout.programs):
            progress(program.name)
            entry = None
            status: Status = "needs_device"
            if index in possible:
                entry, cached = futures[index].result() if index in futures else work(index)
                status = "nothing_to_cache" if entry is None else "cached" if cached else "compiled"
            count = len(plan._layout.contexts[program.context].devices)
            devices = tuple(plan._found(program.context, i).facts.name for i in range(count))
            api = plan._api(program.context)
            outcomes.append(Outcome(program.name, api, devices, status, entry))
    _check_kept(list(used.values()))
    return outcomes


def _check_cache() -> None:
    """Refuse early. Other builds go on without the cache, but filling it is this one's purpose."""
    if not cache.limit():
        raise ConfigError("CLENV_CACHE_SIZE is 0, which turns the cache off. Raise or unset it.")
    try:
        cache.check_writable()
    except OSError as error:
        raise ClenvError(
            f"the cache in {cache.folder()} cannot be written ({error.strerror}). "
            "Set CLENV_CACHE_DIR to a writable folder."
        ) from None


def _check_kept(entries: Sequence[cache.Entry]) -> None:
    held = {path.stem for path, _ in cache.contents()}
    if lost := [entry.about["program"] for entry in entries if entry.key not in held]:
        needed = sum(len(entry.encode()) for entry in entries)
        raise BuildError(
            f"the cache in {cache.folder()} did not keep {abridge(map(repr, lost))}. The programs "
            f"take {needed} bytes, and its limit is {cache.limit()}. "
            + ("Raise CLENV_CACHE_SIZE." if needed > cache.limit() else "Check the disk's room.")
        )
