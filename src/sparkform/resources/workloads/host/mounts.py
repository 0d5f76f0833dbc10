"""Look at the owner's folders that containers are to be given."""

from pathlib import Path

from sparkform.agent.mounts import unmounted_under
from sparkform.agent.paths import CUDA_CACHES, HOME, RUNTIME, SECRETS, STATE
from sparkform.agent.protocol import Query
from sparkform.agent.records import host_record
from sparkform.resources.content.models.facts import store_in
from sparkform.resources.machine.platform.facts import expanded, home


class CheckMounts(Query[dict[str, tuple[str, str]]]):
    """Give the cause and the fix for each that cannot be mounted."""

    sources: list[str]
    storage: str

    def run(self) -> dict[str, tuple[str, str]]:
        stores = store_in(self.storage), *map(Path, host_record().stores)
        own = [*stores, HOME, STATE, SECRETS, RUNTIME, CUDA_CACHES]
        found = {one: _fault(Path(expanded(one, home())), own) for one in self.sources}
        return {source: fault for source, fault in found.items() if fault}


def _fault(path: Path, own: list[Path]) -> tuple[str, str] | None:
    if disks := unmounted_under(path):
        return f"{disks[0]} is not mounted", "mount it"
    if folder := next((one for one in own if path.resolve().is_relative_to(one.resolve())), None):
        return f"{path} is in {folder}, where sparkform deletes", "name a folder of your own"
    if not path.exists():
        return f"{path} does not exist", "make it there, or correct the path"
    return None
