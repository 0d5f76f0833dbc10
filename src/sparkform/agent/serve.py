"""Answer one request. It comes on standard input, which no log or process list shows."""

import json
import os
import re
import sys
from dataclasses import field
from typing import Any

from sparkform.agent import deploy_lock
from sparkform.agent.paths import AGENT
from sparkform.agent.protocol import VERSION, Data, Outcome, Query, Request, attempt, decode, encode
from sparkform.agent.records import change_host_record
from sparkform.agent.system import Failure, write_file

# Starts the line that holds the reply. A login script may print others.
REPLY_MARK = "sparkform-reply "


class Envelope(Data):
    version: int
    request: Request[Any]
    # The run that takes the deploy lock for it. A query needs none.
    holder: deploy_lock.Holder | None = None


class Inspect(Query[list[Outcome]]):
    """Several queries in one command. One that fails leaves the others' answers good."""

    queries: list[Query[Any]]

    @property
    def limit_seconds(self) -> int:  # type: ignore[override]
        limits = (query.limit_seconds for query in self.queries)
        return Query.limit_seconds + sum(limit - Query.limit_seconds for limit in limits)

    @property
    def is_private(self) -> bool:  # type: ignore[override]
        return any(query.is_private for query in self.queries)

    def run(self) -> list[Outcome]:
        return [attempt(query.run) for query in self.queries]


class InstallAgent(Request[None]):
    # The zip file, in Latin-1.
    content: str = field(repr=False)

    def run(self) -> None:
        # Imported late, since every request starts by importing this module.
        from sparkform.agent.bytecode import source_digest, with_bytecode

        content, installed = self.content.encode("latin-1"), installed_agent()
        refuse_newer(version_of(installed))
        if source_digest(content) != source_digest(installed):
            write_file(AGENT, with_bytecode(content))
            # The first release compares no versions, but it refuses a record of a later format.
            with change_host_record():
                pass


def installed_agent() -> bytes:
    return AGENT.read_bytes() if AGENT.exists() else b""


def version_of(agent: bytes) -> int:
    """Read it from the zip file's comment. The first release wrote none."""
    found = re.search(rb"sparkform agent (\d+)$", agent[-40:])
    return int(found[1]) if found else 1


def refuse_newer(version: int) -> None:
    if version > VERSION:
        raise Failure(
            f"a newer sparkform installed its agent (version {version}, and this one has "
            f"{VERSION}); upgrade sparkform on this machine"
        )


def main(arguments: list[str]) -> None:
    os.umask(0o022)
    os.environ |= {"LC_ALL": "C", "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    print(f"\n{REPLY_MARK}{json.dumps(encode(attempt(_answer)))}")


def _answer() -> object:
    message = json.load(sys.stdin)
    if message.get("version") != VERSION:
        raise Failure(
            f"its agent has version {VERSION}, and the request has {message.get('version')}; "
            "another sparkform may have run meanwhile, so rerun"
        )
    envelope = decode(Envelope, message)
    if envelope.holder:
        deploy_lock.take(envelope.holder)
    elif not isinstance(envelope.request, Query):
        raise Failure(f"{type(envelope.request).__name__} needs the deploy lock")
    return envelope.request.run()
