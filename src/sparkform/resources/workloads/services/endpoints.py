"""Where a client finds a service."""

import json
from collections.abc import Collection, Mapping
from shlex import quote

from sparkform.fleet.node import Member, Node
from sparkform.resources.workloads.services.host.health_request import question
from sparkform.spec import App, Secret, Service
from sparkform.spec.host import LOCAL

PAUSED, ASLEEP = "paused", "asleep"


def endpoint_lines(
    node: Node,
    hostname: str,
    answered: Collection[str],
    is_narrow: bool,
    unreached: Collection[tuple[str, str]] = (),
    resting: Mapping[tuple[str, str], str] = {},
) -> list[str]:
    """`hostname` is what the host's address stands for. Only what was asked is said to answer."""
    lines = []
    for member in (member for member in node.members if not member.is_worker):
        state = resting.get((node.name, member.name))
        if state == PAUSED or (state and member.service.listen == "lan"):
            lines.append(f"{member.name} is {state}")
            continue
        if node.spec.gateway and member.service.listen != "lan":
            lines += [f"{member.name} has answered"] if member.name in answered else []
            continue
        url, verb = url_of(member, hostname), "answers" if member.name in answered else "runs"
        is_near = member.service.listen == "lan" or node.spec.address == LOCAL
        where = "" if is_near else f" on {node.name}, or here with `sparkform tunnel {member.name}`"
        if (node.name, member.name) in unreached:
            where = ", but a firewall keeps this machine from it"
        command = ("\n    " if is_narrow else " ").join(curl_parts(member, url, member.service.key))
        lines += [f"{member.name} {verb} at {url}{where}", f"  {command}"]
    for name, app in node.spec.enabled_apps.items():
        if state := resting.get((node.name, name)):
            lines.append(f"{name} is {state}")
            continue
        is_near = not app.port or app.listen == "lan" or node.spec.address == LOCAL
        where = "" if is_near else f" on {node.name}, or here with `sparkform tunnel {name}`"
        lines.append(
            f"{name} runs{f' at {origin_of(node, app, hostname)}' if app.port else ''}{where}"
        )
    return lines


def url_of(member: Member, hostname: str) -> str:
    return f"{origin_of(member.node, member.service, hostname)}/v1"


def origin_of(node: Node, workload: Service | App, hostname: str) -> str:
    is_open = workload.listen == "lan" and node.spec.address != LOCAL
    address = hostname if is_open else "127.0.0.1"
    return f"http://{f'[{address}]' if ':' in address else address}:{workload.port}"


def curl_parts(member: Member, url: str, key: Secret | None) -> list[str]:
    """Give a command in parts, between which a shell takes a space or a new line alike."""
    path, body = question(member.service.task, member.alias)
    body |= {"max_tokens": 32} if "max_tokens" in body else {}
    pairs = [quote(json.dumps({name: value}))[2:-2] for name, value in body.items()]
    curl = f"curl {quote(url.removesuffix('/v1') + path)}"
    fields = [f"{pair}," for pair in pairs[:-1]] + [f"{pairs[-1]}}}'"]
    if not key:
        return [f"{curl} --json '{{", *fields]
    # The key goes through a pipe, since any user can read a command's arguments.
    value = f"$(cat {quote(str(key.file.path))})" if key.file else f"${key.env}"
    return [f'echo "Authorization: Bearer {value}" |', f"{curl} -H @- --json '{{", *fields]
