import signal
import subprocess
import sys
import tomllib
from hashlib import sha256

import yaml

from sparkform.lab.cache import cached
from support import updates
from support.nvidia import make_spark
from support.rig import MODEL, ROOT, answers, service, until


def test_a_host_converges_itself(rig, llama_cpp_build):
    host = rig.host("a")
    version = host.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    def install(folder):
        """Compiled packages must match the host's Python."""
        wheels = f"--python-version={version.strip()}", "--only-binary=:all:", "--no-compile"
        pip = sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"
        subprocess.run([*pip, *wheels, *needs], check=True)

    libraries = cached(f"site-{sha256(repr((version, needs)).encode()).hexdigest()[:12]}", install)
    host.run("mkdir -p /opt/site /opt/own /home/nvidia/fleet/{inventories,bin}")
    rig.copy_in(host, libraries, "/opt/site")
    rig.copy_in(host, ROOT / "src", "/opt/own", "--dereference")
    rig.copy_in(host, llama_cpp_build, "/home/nvidia/fleet/bin")
    keys = {"address": "@local", "accelerator": "cpu", "memory": {"reserve": "1 GiB"}}
    keys |= {"llama_cpp": {"prebuilt": "bin"}, "hub": {"endpoint": rig.hub.url}}
    fleet = {"hosts": {"here": keys | {"services": {"chat": service(model=MODEL)}}}}
    host.put("/home/nvidia/fleet/inventories/default.yaml", yaml.safe_dump(fleet))
    for name in ("inventory.py", "deploy.py"):
        host.put(f"/home/nvidia/fleet/{name}", (ROOT / name).read_text())
    # Its Python keeps what it compiles only where it may write.
    host.run("chown -R nvidia: /home/nvidia/fleet /opt/site /opt/own")

    python = (
        "cd /home/nvidia/fleet; runuser -u nvidia -- env PYTHONPATH=/opt/own:/opt/site python3 -m"
    )
    host.run(f"{python} pyinfra -y inventory.py deploy.py", timeout=300)
    assert answers(host)
    assert "here: no changes" in host.run(f"{python} sparkform plan --limit here").stdout
    host.run(f"{python} sparkform verify")

    updates.offer_cuda(host, "13.0")
    host.run("dpkg --install /srv/updates/*.deb")
    updates.offer_cuda(host, "13.1")
    halfway = host.run(f"{python} sparkform ota -y", check=False)
    assert halfway.returncode == 1 and "`sudo reboot`" in halfway.stdout
    host.reboot()
    assert "here is up to date" in host.run(f"{python} sparkform ota -y", timeout=300).stdout

    assert "here | " in host.run(f"{python} sparkform logs chat").stdout
    make_spark(host)
    assert "@local: a Spark" in host.run(f"{python} sparkform init --folder new").stdout


def test_a_run_waits_for_apt_holds_the_host_and_fails_if_interrupted(rig):
    rig.declare(a={"packages": ["tree"]})
    host = rig.host("a")
    lock = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); "
    lock += "fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(600)"
    host.run(f'systemd-run --unit=dgx-dashboard-admin python3 -c "{lock}"')
    first = rig.start("sparkform", "apply", "-y")
    until(lambda: "dgx-dashboard-admin.service), which holds apt's lock" in rig.output())

    assert "another run holds this host: root@" in rig.apply(status=1)
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 1

    second = rig.start("sparkform", "apply", "-y")
    until(lambda: "joining the work" in rig.output())
    host.run("systemctl stop dgx-dashboard-admin")
    assert second.wait(180) == 0, rig.output()
    assert host.run("tree --version").stdout
