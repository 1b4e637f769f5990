"""`clenv check`: does a file build on this machine?"""

from typing import Any

from clenv.cli.options import File, Json, Overrides, Profiles, chosen_file, chosen_recipe
from clenv.cli.terminal import build_progress, print_json, print_table, say
from clenv.runtime.ahead_of_time import each_program
from clenv.runtime.env import Env, EnvInfo
from clenv.runtime.state import EnvState


def check(
    file: File = None, profiles: Profiles = None, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Build an environment, and show each handle with its indices, device and kernels."""
    path = chosen_file(file)
    recipe = chosen_recipe(path, profiles, overrides)
    state = EnvState(recipe)
    with Env(state) as env:
        with build_progress(len(recipe.snapshots)) as progress:
            here = state.open(eager=False)
            threaded = here.worth_threads(range(len(recipe.snapshots)))
            each_program(here.layout, here.program, threaded, progress)
        infos = {name: env.info(name) for name in env.handle_names} or {"(default)": env.info()}
        handles = {name: _describe(info) for name, info in infos.items()}
        programs = {}
        for index, program in enumerate(recipe.config.layout.programs):
            info = env.info_at(program=index)
            programs[program.name] = {"kernels": info.kernel_names, "log": info.build_log}
    if as_json:
        print_json({"file": str(path), "handles": handles, "programs": programs})
        return
    print_table(
        ("Handle", "Platform", "Device", "Context", "Queues", "Program", "Runs on", "Kernels"),
        (
            (
                name,
                handle["platform_index"],
                handle["device_index"],
                handle["context_index"],
                ", ".join(map(str, handle["queue_indices"])),
                handle["program_index"],
                f"{handle['device']} ({handle['api']})",
                ", ".join(handle["kernels"]) or None,
            )
            for name, handle in handles.items()
        ),
    )
    shown = {handle["program_index"] for handle in handles.values()}
    for index, (name, built) in enumerate(programs.items()):
        if index not in shown:
            kernels = ", ".join(built["kernels"]) or "none"
            say(f"Program {index}, {name}, is in no handle. Kernels: {kernels}")
        if built["log"]:
            say(f"Compiler's log for {name}:\n{built['log']}", "yellow")
    say(f"{path} builds on this machine.", "green")


def _describe(info: EnvInfo) -> dict[str, Any]:
    return {
        "platform_index": info.platform_index,
        "device_index": info.device_index,
        "context_index": info.context_index,
        "queue_indices": info.queue_indices,
        "program_index": info.program_index,
        "api": info.api,
        "device": info.facts.name,
        "kernels": info.kernel_names,
    }
