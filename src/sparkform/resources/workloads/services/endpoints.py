"""How a client asks a service."""

import json
from shlex import quote

from sparkform.fleet.node import Member
from sparkform.resources.workloads.services.host.health_request import question
from sparkform.spec import Secret


def curl_parts(member: Member, url: str, key: Secret | None) -> list[str]:
    """Give a command in parts, between which a shell takes a space or a new line alike."""
    path, body = question(member.service.probed_by, member.alias)
    body |= {"max_tokens": 32} if "max_tokens" in body else {}
    pairs = [quote(json.dumps({name: value}))[2:-2] for name, value in body.items()]
    curl = f"curl {quote(url.removesuffix('/v1') + path)}"
    if not body:
        return [curl]
    fields = [f"{pair}," for pair in pairs[:-1]] + [f"{pairs[-1]}}}'"]
    if not key:
        return [f"{curl} --json '{{", *fields]
    # The key goes through a pipe, since any user can read a command's arguments.
    value = f"$(cat {quote(str(key.file.path))})" if key.file else f"${key.env}"
    return [f'echo "Authorization: Bearer {value}" |', f"{curl} -H @- --json '{{", *fields]
