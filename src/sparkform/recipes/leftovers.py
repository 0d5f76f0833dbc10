"""Account for whatever in a recipe no key of the service has taken."""

import re
from difflib import SequenceMatcher

from sparkform.recipes.command import flag_of, values_of
from sparkform.recipes.conversion import REPOSITORY, Conversion
from sparkform.recipes.recipe import Fields
from sparkform.recipes.secrets import holds_secret
from sparkform.spec.secret_signs import names_secret

_AFTERWARDS = "sparkform runs nothing once a server is up", "remove it, and run it after `apply`"
_UNCARRIED = {
    "pre_exec": ("sparkform runs mods, and no other hook", "move it into a mod's run.sh"),
    "post_exec": _AFTERWARDS,
    "post_commands": _AFTERWARDS,
    "stop_after_post": ("a service runs until it is removed", "remove it"),
    "containers": ("the hosts of a service run one image", "name it in `container`"),
    "overrides": ("depends on hosts that an import cannot see", "fold in the entries that apply"),
}
_FETCHING_FLAGS = {"--tokenizer", "--tokenizer-path", "--hf-config-path", "--lora-modules"}
_FETCHING_FLAGS |= {"--lora-paths", "--draft-model", "--draft-model-path"}
_FILE = re.compile(r"/[^\s]+|[^\s{]+\.(jinja2?|py|json|ya?ml|txt|gguf)")


def account_for_keys(job: Conversion) -> None:
    """The launchers ignore a key that they do not know, so owners use such keys as labels."""
    entries, labels = job.recipe.document.entries, []
    absent = [field for field in Fields.model_fields if field not in entries]
    for key in (key for key in entries if key not in Fields.model_fields):
        if entries[key].plain() in ([], {}, "false"):
            continue
        if key in _UNCARRIED:
            job.refuse(*_UNCARRIED[key], key)
        elif meant := next((field for field in absent if _is_slip(key, field)), None):
            job.refuse("is no key of a recipe", f"did you mean `{meant}`? If not, remove it", key)
        else:
            labels.append(key)
    unused = [key for key in job.recipe.fields.defaults if key not in job.template.filled]
    left_out = labels + [f"defaults.{key}" for key in unused]
    if left_out:
        job.note(f"Left out, since the server never sees them: {', '.join(left_out)}.")


def drop_hub_token(job: Conversion) -> None:
    if job.command.take("--hf-token -hft") is not None:
        job.note("`--hf-token` is left out: sparkform fetches the model, with `hub.token`.")


def account_for_words(job: Conversion) -> None:
    for group in job.command.groups:
        flag, values = flag_of(group), values_of(group)
        if (values and names_secret(flag)) or any(map(holds_secret, group)):
            cause = (
                f"`{flag or 'the program'}` is given a secret, which the process list would show"
            )
            job.refuse(cause, "pass it in a variable under `env`")
        elif flag in _FETCHING_FLAGS and any(map(_is_remote, values)):
            cause = f"`{flag}` names a repository, and the server runs offline"
            job.refuse(cause, "remove it, or have a mod supply the files")
        elif flag and not job.keys.get("mods"):
            for file in filter(_FILE.fullmatch, values):
                job.note(f"The recipe does not supply {file}. If the server lacks it, use `files`.")


def _is_slip(key: str, field: str) -> bool:
    """Whether one letter is wrong, missing, extra or out of place."""
    if abs(len(key) - len(field)) > 1:
        return False
    blocks = SequenceMatcher(None, key.lower().replace("-", "_"), field).get_matching_blocks()
    return sum(block.size for block in blocks) >= max(len(key), len(field)) - 1


def _is_remote(value: str) -> bool:
    return bool(REPOSITORY.fullmatch(value.rpartition("=")[2]))
