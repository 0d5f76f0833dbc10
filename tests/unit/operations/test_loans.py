"""While a job holds memory, nothing else takes it. tests/lab/test_jobs.py runs real jobs."""

import json

from sparkform.agent.protocol import encode
from sparkform.resources.units.host.loans import LOANS, Loan
from support.clients import GATEWAY, KEY, chat
from support.crowd import tiny_model
from support.facts import GIB
from support.rig import CHAT, service, until

MEMORY = {"total": "9 GiB", "reserve": "1 GiB"}


def test_a_displaced_service_stays_off_until_the_watch_finds_its_job_gone(fake):
    def declare(slots=4, **others):
        services = {"chat": service(memory="2 GiB", port=31000, slots=slots)} | others
        fake.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})

    fake.env["KEY"] = KEY
    declare()
    fake.apply()
    host, loan = fake.host("a"), Loan("train", "run.service", "run.slice", 5 * GIB, 8 * GIB)
    loan.displaced["chat"] = 2 * GIB
    host.put(str(LOANS), json.dumps({"open": [encode(loan)]}))
    host.run(f"systemctl stop {CHAT}")
    assert "chat has made room for the job train" in fake.sparkform("status")
    assert "the job train is running" in fake.sparkform("ota", "-y", status=1)
    assert "has made room" in fake.sparkform("resume", "chat")
    declare(new=service(model=tiny_model(fake, 1), memory="2 GiB", port=31001))
    assert "lacks 1.0 GiB while the job train runs" in fake.apply(status=1)
    declare(slots=2)
    assert "chat changes at the first `apply` after the job" in fake.apply()
    assert not host.serving() and host.systemd.unit(CHAT).link.is_symlink()
    assert until(lambda: "the job train" in (found := chat(host))[1] and found, 20)[0] == 503
    host.pass_time(15)
    host.systemd.settle()
    assert chat(host)[0] == 200
