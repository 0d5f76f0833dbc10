"""The owner's folders, as a host finds them."""

import pytest

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.host import needs
from sparkform.resources.units.records import version_in
from sparkform.resources.workloads.apps.desired import apps_of, version_of
from sparkform.resources.workloads.mounts import mount_problems


def node_with(folder, root, source):
    app = f"image: page, memory: 1 GiB, mounts: {{{root / source}: /in}}"
    return folder.host(f"storage: {root}/disk, apps: {{page: {{{app}}}}}").nodes()["a"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("disk", None),
        ("absent", "absent does not exist"),
        ("disk/sparkform/volumes", "where sparkform deletes"),
        ("link", "where sparkform deletes"),
    ],
)
def test_one_that_is_missing_or_is_sparkforms_is_refused(folder, root, source, cause):
    (root / "disk/sparkform/volumes").mkdir(parents=True)
    (root / "link").symlink_to("disk/sparkform/volumes")
    problems = list(mount_problems(node_with(folder, root, source), lambda query: query.run()))
    assert [cause in str(one) and one.place.line > 0 for one in problems] == [True] * bool(cause)


def test_a_start_waits_for_it_and_it_never_counts_as_data(folder, root):
    (app,) = apps_of(node_with(folder, root, source := "volumes/page/own"))
    version = version_of(app, STOCK_SPARK)
    assert needs.lack_of_files(version) == f"{root / source} is missing"
    assert version.data == version_in(version.unit, version.text).data == {}
    assert version.uses == [version.image]
