"""Whose data an app starts on, and when the run refuses to guess."""

from dataclasses import replace

import pytest

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.host.data import Handover
from sparkform.resources.units.host.ledger import Volume
from sparkform.resources.workloads.apps.desired import apps_of, version_of
from sparkform.resources.workloads.apps.facts import VolumeFacts
from sparkform.resources.workloads.apps.handover import handovers
from sparkform.resources.workloads.apps.moves import left_behind
from support.facts import running

KEPT = "{image: page, memory: 2 GiB, volumes: {data: /data}}"
OTHER = KEPT.replace("page", "other")


def versions(folder, apps):
    node = folder.host(f"apps: {{{apps}}}").nodes()["a"]
    return [version_of(app, STOCK_SPARK) for app in apps_of(node)]


def data_of(apps):
    volumes = [Volume(a.service, "/data", a.image, a.data["/data"], "/") for a in apps]
    return VolumeFacts(volumes, present={one.folder for one in volumes})


@pytest.mark.parametrize(
    ("before", "after", "predecessors", "refused"),
    [
        (f"old: {KEPT}", f"new: {KEPT}", {"new": "old"}, []),
        (
            f"old: {KEPT}",
            f"new: {KEPT.replace('page', 'page:2').replace('data:', 'db:')}",
            {"new": "old"},
            [],
        ),
        (f"old: {KEPT}", f"old: {KEPT}, new: {KEPT}", {}, []),
        (f"old: {KEPT}", f"new: {OTHER.replace('/data', '/db')}", {}, []),
        (f"old: {KEPT}", f"new: {OTHER}", {}, ["new"]),
        (f"old: {KEPT}", f"new: {KEPT}, twin: {KEPT}", {}, ["new", "twin"]),
        (f"old: {KEPT}, twin: {KEPT}", f"new: {KEPT}", {}, ["new"]),
        (f"one: {KEPT}, two: {OTHER}", f"one: {OTHER}, two: {KEPT}", {}, ["one", "two"]),
    ],
)
def test_a_plain_rename_hands_data_on_and_a_doubtful_one_is_refused(
    folder, before, after, predecessors, refused
):
    earlier, wanted = versions(folder, before), versions(folder, after)
    made = handovers(wanted, (), running(*earlier), found := data_of(earlier), ())
    assert made.chosen == {new: Handover(old) for new, old in predecessors.items()}
    assert list(made.refused) == refused
    for name, fault in made.refused.items():
        assert f"/volumes/{name}/data" in str(fault)
        assert any(f"{one.folder}, which {one.app} last" in str(fault) for one in found.volumes)
    accepted = handovers(wanted, (), running(*earlier), found, refused)
    assert not accepted.refused and all(accepted.chosen[name].is_accepted for name in refused)


def test_a_folder_that_a_release_left_under_another_storage_is_not_guessed_at(folder):
    (app,) = versions(folder, f"page: {KEPT}")
    stray = "/mnt/disk/sparkform/volumes/page/data"
    found = VolumeFacts(present={stray, app.data["/data"]})
    assert stray in str(handovers([app], (), running(), found, ()).refused["page"])


@pytest.mark.parametrize(
    ("there", "name", "is_left"),
    [
        ("", "page", True),
        ("", "renamed", True),
        (f"page: {KEPT[:-1]}, enabled: false}}", "page", True),
        (f"page: {KEPT}", "twin", False),
    ],
)
def test_an_app_that_comes_from_another_host_has_left_its_data_there(folder, there, name, is_left):
    (old,), (new,) = versions(folder, f"page: {KEPT}"), versions(folder, f"{name}: {KEPT}")
    fleet, found = folder.host(f"apps: {{{there}}}").nodes()["a"].fleet, data_of([old])
    expected = [(new.data["/data"], found.volumes[0])] if is_left else []
    assert list(left_behind(new, fleet, "a", found)) == expected
    assert not list(left_behind(new, fleet, "a", replace(found, volumes=[])))
