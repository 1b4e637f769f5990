"""Built binaries for a bundle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from clenv.backends.toolchains import cuda_tools
from clenv.building.cache import Entry
from clenv.building.recipe import Packed, Recipe
from clenv.errors import ConfigError, DriverError
from clenv.planning.plan import Plan
from clenv.planning.wishes import Wishes
from clenv.runtime.locking import architecture
from clenv.runtime.resources import Progress, Resources


def with_binaries(
    packed: Packed, recipe: Recipe, plan: Plan, here: bool, progress: Progress
) -> Packed:
    """Add every program, lazy or not, built for a plan of this machine or a recorded one."""
    bare = Recipe(recipe.config, recipe.snapshots)
    made = _built_here(bare, progress) if here else _built_for(bare, plan, progress)
    binaries = packed.binaries | {entry.key: entry for entry in made if entry}
    by_architecture: dict[str, list[int]] = {}
    for index, program in enumerate(recipe.config.layout.programs):
        if plan._api(program.context) == "cuda":
            facts = plan._found(program.context).facts
            by_architecture.setdefault(architecture(facts), []).append(index)
    tools = {
        name: cuda_tools([recipe.snapshots[index]["cuda"] for index in indices])
        for name, indices in by_architecture.items()
    }
    return replace(packed, binaries=binaries, cuda_tools=packed.cuda_tools | tools)


def _built_here(recipe: Recipe, progress: Progress) -> Iterator[Entry | None]:
    resources = Resources(recipe, Wishes(), {})
    try:
        for index, program in enumerate(recipe.config.layout.programs):
            progress(program.name)
            yield resources.program(index).cache_entry()
    finally:
        resources.close()


def _built_for(recipe: Recipe, plan: Plan, progress: Progress) -> Iterator[Entry | None]:
    for program, snapshots in zip(recipe.config.layout.programs, recipe.snapshots, strict=True):
        found = plan._found(program.context)
        capability = found.facts.compute_capability
        if found.platform.api != "cuda" or capability is None:
            raise ConfigError(
                f"program {program.name!r} lands on {found.facts.name} ({found.platform.api}), and "
                "only CUDA with a known compute capability can be built from an inventory. "
                "Run `clenv pack --binaries` on that machine."
            )
        try:
            from clenv.backends.cuda.images import build_image
        except ImportError as error:
            raise DriverError(
                f"cuda-python cannot be imported ({error}). Install the extra pyclenv[cuda]."
            ) from None
        progress(program.name)
        yield build_image(snapshots["cuda"], capability, found.facts.name).cache_entry
