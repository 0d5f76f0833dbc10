"""Who may reach the service: its address, its port and its key."""

import re

from sparkform.recipes.conversion import Conversion

EVERYONE, LOOPBACK = "0.0.0.0", "127.0.0.1"
KEY_VARIABLE = "SPARKFORM_API_KEY"
_KEY_VARIABLES = "VLLM_API_KEY", "LLAMA_API_KEY", "SGLANG_API_KEY"


def carry_access(job: Conversion, host: str, port: str, *, enforces_key: bool) -> None:
    """`host` and `port` are the server's own defaults."""
    host = job.take("--host") or host
    job.keys["port"] = asked = job.take("--port") or port
    if re.fullmatch(r"[0-9]{1,4}", asked) and int(asked) < 1024:
        job.keys["port"] = port
        job.note(f"A service's port is 1024 or above, so {port} takes the place of {asked}.")
    job.keys["listen"] = job.listen
    if job.listen == "localhost" and host not in (LOOPBACK, "::1", "localhost"):
        job.note("The recipe serves the network. This stays private unless given `--listen lan`.")
    has_key = _take_key(job)
    if has_key and not enforces_key:
        cause = f"the recipe has an API key, which `engine: {job.keys['engine']}` cannot enforce"
        job.refuse(cause, "remove the key, and put the gateway in front, with `keys`")
    elif job.listen == "lan" and not enforces_key:
        cause = f"`engine: {job.keys['engine']}` cannot enforce a key, so anyone could use it"
        job.refuse(cause, "leave out `--listen lan`, and put the gateway in front, with `keys`")
    elif has_key or job.listen == "lan":
        job.keys["api_key"] = {"env": KEY_VARIABLE}
        reason = "The recipe's key is not copied" if has_key else "The recipe lets anyone in"
        job.note(f"{reason}. This service asks for the key in ${KEY_VARIABLE}.")


def _take_key(job: Conversion) -> bool:
    in_command = job.command.take("--api-key --api-key-file") is not None
    in_env = [job.env.pop(name, "") for name in _KEY_VARIABLES]
    return any([in_command, job.default("api_key"), *in_env])
