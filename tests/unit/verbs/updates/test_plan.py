from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from sparkform.agent.deploy_lock import HoldHost
from sparkform.agent.records import UpdateProgress
from sparkform.runtime.remote import Crashed, Lost
from sparkform.verbs.updates import reboot
from sparkform.verbs.updates.facts import Boot, PackageChange, PendingUpdates
from sparkform.verbs.updates.host import DownloadUpdates, InstallUpdates, StopUnits
from sparkform.verbs.updates.plan import needs_verifying, plan_download, plan_install

BOOT = Boot("now", None, False, True, None)
NOTHING, UPGRADE = PendingUpdates(BOOT, []), PendingUpdates(BOOT, [PackageChange("bash", "1", "2")])


def at(installed, boot, pending=NOTHING):
    return replace(pending, boot=replace(BOOT, update=UpdateProgress(installed, boot)))


@pytest.mark.parametrize(
    ("own", "peer", "requests", "is_verified"),
    [
        (NOTHING, NOTHING, [], False),
        (UPGRADE, NOTHING, [DownloadUpdates, InstallUpdates], True),
        (NOTHING, UPGRADE, [StopUnits], True),
        (PendingUpdates(replace(BOOT, wants_reboot=True), []), NOTHING, [InstallUpdates], True),
        pytest.param(
            at(False, "now", UPGRADE), NOTHING, [HoldHost, InstallUpdates], True, id="cut"
        ),
        pytest.param(at(True, "now"), NOTHING, [InstallUpdates], True, id="not yet rebooted"),
        pytest.param(at(True, "before"), NOTHING, [], True, id="not yet verified"),
    ],
)
def test_an_update_goes_on_from_where_it_is(folder, own, peer, requests, is_verified):
    node, rollout = folder.service().nodes()["a"], {"a": own, "b": peer}
    steps = plan_download(node, rollout), plan_install(node, rollout, "run")
    assert [type(step.request) for step in steps if step] == requests
    assert needs_verifying(rollout) == is_verified


@pytest.mark.parametrize("fault", [Crashed, Lost])
@pytest.mark.parametrize(("times", "is_borne"), [(3, True), (10**6, False)])
def test_a_fault_is_borne_for_a_while_and_then_reported(monkeypatch, fault, times, is_borne):
    calls, clock = count(1), count(0, 60)
    monkeypatch.setattr(reboot, "time", SimpleNamespace(monotonic=clock.__next__, sleep=int))

    def call(request):
        if next(calls) <= times:
            raise fault("its cause")
        return "a reply"

    remote = SimpleNamespace(call=call, say=str, hang_up=str, reconnect=str)
    if is_borne:
        assert reboot.call_through_outages(remote, HoldHost()) == "a reply"
    else:
        with pytest.raises(fault, match="its cause"):
            reboot.call_through_outages(remote, HoldHost())
        assert next(calls) < 100
