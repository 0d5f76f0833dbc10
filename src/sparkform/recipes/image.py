"""The image, its mods, and how it is run."""

import re
from pathlib import Path

from sparkform.engines import ENGINES
from sparkform.recipes.conversion import Conversion

# The unit has its own way with these.
_REPLACED = {"auto_remove", "restart_policy", "labels", "gpus", "ipc", "shm_size", "network"}
_REPLACED |= {"ulimit", "memory_limit", "user", "privileged", "cap_add", "security_opt"}
_ALREADY_SO: dict[str, tuple[object, ...]] = {
    "entrypoint": ("",),
    "devices": ([], ["/dev/infiniband"]),
    "volumes": ([], {}),
}


def carry_image(job: Conversion, default: str, mods: Path | None) -> None:
    fields = job.recipe.fields
    _check_executor(job)
    if "image" not in ENGINES[str(job.keys["engine"])].keys:
        if fields.container:
            job.note("`container` is left out: sparkform builds llama.cpp on the host.")
        if fields.mods:
            job.refuse("llama.cpp runs in no container for a mod to change", "remove them", "mods")
        return
    job.keys["image"] = image = fields.container or default
    if not image:
        job.refuse("the recipe names no image", "add `container:`", "container")
    elif "/" not in image:
        how = ", with the recipe's `build_args`" if fields.build_args else ""
        job.note(f"{image} looks locally built. sparkform builds no image, so do that first{how}.")
    elif fields.build_args == ("--tf5",) and "-tf5" in image:
        job.note("`build_args` is left out: the image is already the --tf5 build.")
    elif fields.build_args:
        fix = "build it with these, and put its tag in `container`"
        job.refuse("asks for a custom image, and sparkform builds none", fix, "build_args")
    job.keys["mods"] = folders = [_mod(job, index, mods) for index in range(len(fields.mods))]
    if len({Path(folder).name for folder in folders}) < len(folders):
        job.refuse("two mods have one name", "list each once", "mods")


def _check_executor(job: Conversion) -> None:
    for key, value in job.recipe.fields.executor_config.items():
        if key in _REPLACED:
            job.note(f"`executor_config.{key}` is left out: sparkform's unit decides that.")
        elif value not in _ALREADY_SO.get(key, ()):
            cause = "a service has no such container option"
            job.refuse(cause, "remove it if the server can do without", "executor_config", key)


def _mod(job: Conversion, index: int, folder: Path | None) -> str:
    """A mod is someone's shell script, so only a copy that the user supplies is run."""
    name = re.sub(r"^(@[^/]+/)?(\./)?(mods/)?", "", job.recipe.fields.mods[index]).rstrip("/")
    if not re.fullmatch(r"\w[\w.+-]{0,99}(/\w[\w.+-]{0,99}){0,4}", name):
        job.refuse("is not a mod's name", "write it like mods/NAME", "mods", index)
    elif folder is None:
        fix = (
            f"get it from the recipe's authors, read it, and pass --mods DIR for DIR/{name}/run.sh"
        )
        job.refuse(f"the mod `{name}` is not supplied", fix, "mods", index)
    else:
        for place in folder / name, folder / "mods" / name:
            if (place / "run.sh").is_file():
                return str(place.absolute())
        cause = f"{folder / name / 'run.sh'} does not exist"
        job.refuse(cause, "put the mod's folder there, unpacked", "mods", index)
    return name
