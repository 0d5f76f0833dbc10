"""Read which packages are installed, and which ones apt is known to lack."""

from hashlib import sha256
from pathlib import Path

from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.system import Failure, run

LISTING = "dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Version}\\n"


class PackageFacts(Data):
    installed: set[str]
    # Optional packages that apt could not supply from the lists and sources that it still has.
    unavailable: set[str]


class ReadPackages(Query[PackageFacts]):
    names: list[str]

    def run(self) -> PackageFacts:
        listed = run(*LISTING, *self.names or ["dpkg"], check=False)
        # It exits with 1 for a package that it has never heard of.
        if listed.returncode > 1:
            raise Failure("dpkg-query failed", listed.stdout)
        rows, record = map(str.split, listed.stdout.splitlines()), host_record()
        is_current = record.unavailable and record.apt_lists == state_of_lists()
        installed = {words[1] for words in rows if words[0] == "installed"}
        return PackageFacts(installed, record.unavailable if is_current else set())


def state_of_lists() -> str:
    """Hash the dates of apt's sources and package lists."""
    paths = [*Path("/etc/apt").glob("sources.list*"), *Path("/var/lib/apt/lists").glob("*_*")]
    paths += Path("/etc/apt/sources.list.d").glob("*")
    dates = sorted((str(path), path.lstat().st_mtime) for path in paths)
    return sha256(repr(dates).encode()).hexdigest()[:16]
