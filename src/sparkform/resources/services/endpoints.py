"""Where a client finds a service."""

import json
from shlex import join, quote

from sparkform.fleet.node import Member, Node
from sparkform.resources.services.host.health_request import question
from sparkform.spec.host import LOCAL


def endpoint_lines(node: Node) -> list[str]:
    lines = []
    for member in (member for member in node.members if not member.is_worker):
        is_near = member.service.listen == "lan" or node.spec.address == LOCAL
        where = "" if is_near else f" on {node.name}, or here with `sparkform tunnel {member.name}`"
        lines += [f"{member.name} answers at {url_of(member)}{where}", f"  {curl_line(member)}"]
    return lines


def url_of(member: Member) -> str:
    address = member.node.spec.address
    if member.service.listen != "lan" or address == LOCAL:
        address = "127.0.0.1"
    return f"http://{f'[{address}]' if ':' in address else address}:{member.port}/v1"


def curl_line(member: Member) -> str:
    """The key goes through a pipe, since any user can read a command's arguments."""
    path, body = question(member.service.task, member.alias)
    body |= {"max_tokens": 32} if "max_tokens" in body else {}
    line = join(["curl", url_of(member).removesuffix("/v1") + path, "--json", json.dumps(body)])
    if not (key := member.service.key):
        return line
    value = f"$(cat {quote(str(key.file.path))})" if key.file else f"${key.env}"
    return f'echo "Authorization: Bearer {value}" | {line} -H @-'
