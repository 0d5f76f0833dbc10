"""Read everything of sparkform's that is on a host, with its size."""

import re
from pathlib import Path

from sparkform.agent.docker import images_by_name
from sparkform.agent.paths import AGENT, BUILDS, MANIFEST
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record, read_stored
from sparkform.agent.system import run
from sparkform.agent.systemd import running_jobs
from sparkform.resources.units.records import Record, read_records

STORE_SECTIONS = "models", "files", "cache"


class Item(Data):
    label: str
    size: int = 0


class DiskUsage(Data):
    records: dict[str, Record]
    # By path, or by an image's tag. Images that share layers each count them.
    items: dict[str, Item]
    is_installed: bool
    jobs: list[str]


class ReadDiskUsage(Query[DiskUsage]):
    def run(self) -> DiskUsage:
        # Every store that the host has used, since `storage` may have moved.
        stores = list(map(Path, sorted((record := host_record()).stores)))
        parents = BUILDS, *(store / section for store in stores for section in STORE_SECTIONS)
        manifests = (path for parent in parents for path in sorted(parent.glob(f"*/{MANIFEST}")))
        items = {str(path.parent): read_stored(Item, path) for path in manifests}
        for path in (path for store in stores for path in sorted(store.glob("partial/*"))):
            items[str(path)] = Item("an unfinished download")
        for name, item in items.items():
            # A job may be moving files meanwhile, for which du complains and goes on.
            listed = run("du", "--block-size=1", "--count-links", "-s", name, check=False).stdout
            item.size = sum(map(int, re.findall(r"(?m)^(\d+)\t", listed)))
        for tag, image in images_by_name().items() if record.images else ():
            if tag in record.images:
                items[tag] = Item(f"the image {tag.partition('/')[2]}", image["Size"])
        return DiskUsage(read_records(), items, AGENT.exists(), running_jobs())
