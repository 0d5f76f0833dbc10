"""A host belongs to one fleet, and a service leaves it only once it answers elsewhere."""

import yaml

from support.crowd import tiny_service
from support.rig import CHAT, completes, pid, show

A, B = "spark-a", "spark-b"


def test_another_fleet_and_another_name_are_refused(rig):
    host, identity = rig.host("a"), rig.folder / "fleet.id"
    rig.serve(chat=tiny_service(rig))
    rig.apply()
    first, served = identity.read_text(), pid(host)

    fleet = yaml.safe_load(rig.inventory.read_text())
    fleet["hosts"]["twin"] = fleet["hosts"][A] | {"address": A, "services": {}}
    rig.inventory.write_text(yaml.safe_dump(fleet))
    assert rig.apply(status=1).count("are one machine") >= 2

    identity.unlink()
    rig.serve(other=tiny_service(rig, 1))
    assert "any change will be refused" in rig.sparkform("plan", status=3)
    assert "has no fleet.id" in rig.apply(status=1) and not identity.exists()
    rig.sparkform("lock")
    for verb in ("apply", "prune", "destroy"):
        assert f"from {rig.folder}" in rig.sparkform(verb, "-y", status=1)
    assert pid(host) == served

    assert "take the host over" in rig.apply("--take-over")
    assert show(host, "LoadState") == "not-found" and completes(host)
    identity.write_text(first)
    assert "another fleet" in rig.sparkform("plan", status=1)


def test_a_service_moves_only_once_it_answers_and_a_host_left_behind_is_named(rig):
    def declare(a, b, **keys):
        chat = {"chat": tiny_service(rig, **keys)}
        rig.declare(a={"services": chat if a else {}}, b={"services": chat if b else {}})

    a, b = map(rig.host, "ab")
    declare(True, False)
    rig.apply()
    served = pid(a)
    rig.hub.reset_counts()
    declare(False, True, args=["--temp", "hot"])
    assert f"{CHAT} stays until it answers on {B}" in rig.apply(status=1)
    assert pid(a) == served and not rig.hub.requests
    declare(False, True)
    assert "stays until" in rig.apply("--limit", A, status=1) and pid(a) == served
    rig.apply()
    assert show(a, "LoadState") == "not-found" and completes(b)

    rig.declare(a={})
    assert f"destroy --limit {B}" in rig.sparkform("destroy", "-y")
    assert show(a, "ActiveState", "earlyoom") == "inactive"
    assert show(a, "UnitFileState", "earlyoom") == "disabled"
