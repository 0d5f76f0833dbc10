"""A job borrows a service's memory under real Docker and systemd, and the host gives it back."""

import re

from support.clients import GATEWAY, KEY, chat
from support.containers import log_in, serving_registry, shell_files
from support.crowd import tiny_service
from support.registry import layer
from support.rig import BABBLE, pid, report_memory, service, show, until

# It counts its runs, and does what its first word says.
TRAIN = """
echo "$1" >>/runs/count; echo it has begun
case $1 in
  write) read -r token </sparkform/files/token; printf '[%s]' "$@" "$WORD" "$token"; echo
    cp /sparkform/files/base.gguf /runs/mine.gguf;;
  fail) echo it diverged; exit 3;;
  *) while [ ! -e /runs/go ]; do sleep 0.1; done; rm /runs/go; [ "$1" = end ];;
esac
"""
MEMORY = {"total": "4 GiB", "reserve": "1 GiB"}


def test_a_job_displaces_a_service_which_returns_after_each_ending(rig, tmp_path_factory):
    def declare(time="never", **services):
        job = {"image": registry.image, "memory": "600 MiB", "gpu": False, "time": time}
        job |= {"command": "sh /sparkform/files/train.sh", "mounts": {"~/runs": "/runs"}}
        files = {"train.sh": "train.sh", "base.gguf": "tiny-0.gguf", "token": {"env": "KEY"}}
        job |= {"files": files, "env": {"WORD": {"env": "KEY"}}}
        keys = {"gateway": GATEWAY, "memory": MEMORY, "jobs": {"train": job, "other": job}}
        rig.declare(a=keys | {"services": {"chat": served} | services})

    def runs():
        return host.run(f"cat {folder}/count").stdout.split()

    def begin(word):
        """Its controller is killed once it runs."""
        controller = rig.start("sparkform", "run", "train", "-y", "--", word)
        until(lambda: "it has begun" in rig.output(), pause=0.2)
        controller.kill()
        assert "stop chat" in rig.output()

    def has_ended(cause):
        until(lambda: cause in host.run("cat /var/lib/sparkform/state/runs.json").stdout)
        until(lambda: chat(host)[0] == 200)
        return not host.run("docker ps --all --quiet").stdout

    host, served = rig.host("a"), tiny_service(rig, memory="600 MiB", port=30000)
    (rig.folder / "train.sh").write_text(TRAIN)
    rig.env["KEY"] = KEY
    folder = f"/home/{(user := host.run('id -nu 1000').stdout.strip())}/runs"
    host.run(f"install -d -o {user} {folder}")
    with serving_registry(
        rig.lab.gateway, tmp_path_factory.mktemp("r"), layer(shell_files())
    ) as registry:
        log_in(rig, registry, "a")
        declare()
        rig.apply()
    assert not host.run(f"ls {folder}").stdout

    output = rig.sparkform("run", "train", "-y", "--", "write", "--rate=1", "a b", "$X%", "--")
    assert "stop chat" in output and f"[--rate=1][a b][$X%][--][{KEY}][{KEY}]\n" in output
    assert host.run(f"stat -c %U {folder}/mine.gguf").stdout.strip() == user
    assert rig.sparkform("run", "train", "-y", "--", "fail", status=3).count("it diverged") == 1

    begin("end")
    assert show(host, "ActiveState") == "inactive"
    status, reply = chat(host)
    assert status == 503 and "has made room for the job train" in reply
    assert KEY not in host.run("ps -efww").stdout
    assert "wait for the job train" in rig.sparkform("run", "other", "-y", status=1)
    host.run(f"touch {folder}/go")
    assert has_ended("succeeded")

    begin("break")
    declare(time="1h")
    assert "no changes" in rig.apply() and show(host, "ActiveState") == "inactive"
    host.run(f"touch {folder}/go")
    assert has_ended("failed with status 1")

    begin("outage")
    host.power_off()
    host.power_on()
    assert has_ended("lost power")

    rig.sparkform("run", "train", "-y", "--detach", "--", "stopped")
    rig.sparkform("run", "train", "--stop")
    assert has_ended("was stopped")

    # The limit is read by `run`, and this model is served beside the job.
    served["memory"] = "500 MiB"
    mine = service(model={"path": "~/runs/mine.gguf"}, memory="300 MiB", port=30001, **BABBLE)
    declare(time="3s", mine=mine)
    rig.apply()
    assert chat(host, "mine")[0] == 200
    bystander = pid(host, "sparkform-mine.service")
    begin("late")
    assert has_ended("passed its `time`")

    declare(mine=mine)
    begin("hungry")
    # Were earlyoom the first to see a shortage, it would not choose the service beside the job.
    trial = "timeout 3 earlyoom --dryrun -m 99,99 -s 100,100 --prefer '^sparkform-job$' 2>&1"
    assert (
        re.search(r'to process \d+ uid \d+ "(.*?)"', host.run(trial, check=False).stdout)[1]
        == "sparkform-job"
    )
    # Above earlyoom's own floor, so that nothing but the job's guard can act.
    report_memory(host, MemAvailable=300_000)
    until(lambda: "the host had only" in host.run("cat /run/sparkform/runs.json").stdout)
    report_memory(host)
    assert has_ended("out of memory") and pid(host, "sparkform-mine.service") == bystander
    assert "the host had only" in rig.sparkform("status")
    assert runs() == ["write", "fail", "end", "break", "outage", "stopped", "late", "hungry"]
