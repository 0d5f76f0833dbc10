"""A run that changes nothing, on 2 hosts with 3 services, 3 models and 2 images each."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import yaml
from harness.results import times, within
from harness.stage import converged, idle_run, plain_inventory, pyinfra_true
from harness.timing import interleave, timed

from sparkform.lab.cache import cached
from support.crowd import requests_so_far

ROUNDS = 21
RIVALS = Path(__file__).parents[1] / "rivals"
ANSIBLE = "ansible-core==2.18.6", "mitogen==0.3.24"


def measure(rounds):
    ansible = cached(f"ansible-{'-'.join(pin.partition('==')[2] for pin in ANSIBLE)}", _install)
    with converged(2, packages=["git", "rsync", "tree"]) as (rig, registry):
        shutil.copytree(RIVALS, rig.folder, dirs_exist_ok=True)
        (rig.folder / "state.json").write_text(json.dumps(_state(rig)))
        plain, before = plain_inventory(rig, rig.lab.ssh_config), requests_so_far(rig, registry)
        seconds = interleave(
            rounds,
            ours=partial(idle_run, rig),
            true=partial(pyinfra_true, rig, plain),
            apply=partial(idle_run, rig, "sparkform", "apply", "-y"),
            stock=partial(idle_run, rig, "pyinfra", "-y", plain, "stock_pyinfra.py"),
            ansible=partial(_play, rig, ansible),
        )
        requests = requests_so_far(rig, registry) - before
    work, ours = "Idle run, 2 hosts", seconds["ours"]
    return [
        times(work, ours, "pyinfra `true`", seconds["true"]),
        times(work, ours, "stock operations", seconds["stock"]),
        times(work, ours, "Ansible with Mitogen", seconds["ansible"], 1 / 2),
        times("By `sparkform apply`", seconds["apply"], "pyinfra `true`", seconds["true"]),
        within("Its requests to the Hub and the registry", requests, 0),
    ]


def _install(folder):
    timed(sys.executable, "-m", "pip", "install", "--target", folder, *ANSIBLE)


def _state(rig):
    """What sparkform made, for the others to keep."""
    host, keys = rig.host("a"), yaml.safe_load(rig.inventory.read_text())["hosts"]["spark-a"]

    def listed(globs):
        return host.run(f"ls -d {globs}").stdout.split()

    texts = listed("/etc/systemd/system/{sparkform-*.service,earlyoom.service.d/*}")
    return {
        "packages": [*keys["packages"], "earlyoom"],
        "files": listed("/opt/sparkform/builds/*/bin/llama-server /var/lib/sparkform/models/*/*"),
        "images": keys["images"],
        "texts": {path: host.run(f"cat {path}").stdout for path in texts},
        "units": ["earlyoom", *(f"sparkform-{name}" for name in keys["services"])],
    }


def _play(rig, ansible):
    settings = {
        "PYTHONPATH": ansible,
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": rig.folder / "ansible",
        "ANSIBLE_STRATEGY_PLUGINS": ansible / "ansible_mitogen/plugins/strategy",
        "ANSIBLE_TIMEOUT": "60",
        "ANSIBLE_STRATEGY": "mitogen_linear",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_SSH_ARGS": f"-F {rig.lab.ssh_config}",
    }
    hosts = "".join(f"{host.address}," for host in rig.lab.hosts.values())
    argv = sys.executable, ansible / "bin/ansible-playbook", "-i", hosts, "playbook.yaml"
    done = timed(*argv, cwd=rig.folder, env=rig.env | settings)
    if done.output.count(" changed=0 ") != len(rig.lab.hosts):
        raise RuntimeError(f"Ansible changed something:\n{done.output}")
    return done.seconds
