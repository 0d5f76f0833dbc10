"""The lab itself: its hosts, its cables, and that it leaves nothing behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from sparkform.lab import OWNER_PASSWORD, Lab, LabError, down, fence

NETPLAN = """
network:
  version: 2
  ethernets:
    enp1s0f{port}np{port}: {{addresses: [192.168.100.{number}/24], mtu: 9000}}
    enP2p1s0f{port}np{port}: {{addresses: [192.168.101.{number}/24], mtu: 9000}}
"""
JUMBO_PINGS = "ping -c1 -W1 -Mdo -s8972 192.168.100.11 && ping -c1 -W1 -Mdo -s8972 192.168.101.11"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def pair():
    with Lab.up(f"pair-{os.getpid()}") as lab:
        yield lab


@pytest.fixture
def brief_name():
    name = f"brief-{os.getpid()}"
    yield name
    down(name)


def ssh(lab, target, command, **options):
    argv = ["ssh", "-F", lab.ssh_config, "-o", "BatchMode=yes", target, command]
    return subprocess.run(argv, capture_output=True, text=True, **options)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def carriers(host):
    lines = host.run("ip -brief link | grep -i p1s0f | grep -v NO-CARRIER", check=False).stdout
    return {line.split("@")[0] for line in lines.splitlines()}


def processes(name, role=""):
    """The ids of the processes that run for a lab, or of those with `role` in their command."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            argv = (process / "cmdline").read_text().split("\0")
            is_inside = f"/sparkform-lab-{name}/" in (process / "cgroup").read_text()
        except OSError:
            continue
        is_keeper = argv[2:4] == ["sparkform.lab.keeper", name]
        if argv[0] and (is_inside or is_keeper) and (not role or argv[2:3] == [role]):
            found.append(int(process.name))
    return found


def traces(name):
    label = f"sparkform-lab-{name}"
    listings = subprocess.getoutput("ip link; ip netns; cat /proc/mounts").splitlines()
    parents = ("/var/lib", *(hierarchy / fence.GROUP for hierarchy in fence.hierarchies()))
    return [
        *processes(name),
        *(line for line in listings if label in line),
        *(Path(parent, label) for parent in parents if Path(parent, label).exists()),
    ]


@contextmanager
def owner_process(name, *, detach=False):
    program = f"from sparkform.lab import Lab; Lab.up({name!r}, 1, detach={detach}, report=str)"
    with subprocess.Popen(
        [sys.executable, "-uc", f"{program}; print('up'); open(0).read()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as owner:
        assert owner.stdout.readline() == b"up\n"
        assert traces(name)
        yield owner


def test_hosts_boot_and_the_inventory_reaches_them(pair):
    entries = yaml.safe_load(pair.inventory.read_text())["hosts"]
    assert entries == {name: pair.host_entry(name) for name in ("spark-a", "spark-b")}
    for name, entry in entries.items():
        done = ssh(pair, entry["address"], "sudo hostname; id -Gn; systemctl --failed --quiet")
        assert (done.stdout, done.stderr) == (f"{name}\nnvidia\n", "")


def test_owner_needs_a_password_for_sudo(pair):
    assert ssh(pair, "owner@spark-a", "sudo -n true").returncode == 1
    assert ssh(pair, "owner@spark-a", "sudo -S id -u", input=OWNER_PASSWORD).stdout == "0\n"


def test_hosts_reach_this_machine_and_have_no_route_out(pair):
    host = pair.hosts["spark-a"]
    with socket.create_server((pair.gateway, 0)) as server:
        host.run(f"echo hello > /dev/tcp/{pair.gateway}/{server.getsockname()[1]}")
        connection, _ = server.accept()
        with connection:
            assert connection.recv(5) == b"hello"
    assert host.run("ip route show default; ip -6 route show default").stdout == ""


def test_a_failed_script_shows_what_it_printed(pair):
    with pytest.raises(subprocess.CalledProcessError, match="exited 3:\nthe reason"):
        pair.hosts["spark-a"].run("cat >&2; exit 3", input="the reason")


def test_hosts_and_their_commands_are_fenced(pair):
    fences = [hierarchy / fence.GROUP for hierarchy in fence.hierarchies()]
    names = "memory.max", "memory.limit_in_bytes", "pids.max"
    memory, tasks = (one / name for one in fences for name in names if (one / name).exists())
    assert int(memory.read_text()) < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert int(tasks.read_text()) == fence.PROCESSES
    pair.hosts["spark-a"].run("true")
    for limit in (memory, tasks):
        own = limit.parent / f"sparkform-lab-{pair.name}"
        assert any(procs.read_text() for procs in own.glob("spark-a/**/cgroup.procs"))
        assert (own / "commands").is_dir()


def test_a_command_has_a_process_group_of_its_own_which_a_timeout_ends(pair):
    host = pair.hosts["spark-a"]
    with subprocess.Popen(["sleep", "60"]) as bystander:
        os.kill(bystander.pid, signal.SIGSTOP)
        os.waitpid(bystander.pid, os.WUNTRACED)
        host.run("kill -CONT 0")
        state = Path(f"/proc/{bystander.pid}/status").read_text()
        bystander.kill()
    assert "T (stopped)" in state
    with pytest.raises(subprocess.TimeoutExpired):
        host.run("sleep 987 & sleep 987", timeout=2)
    assert eventually(lambda: not host.run("pgrep -xf 'sleep 987'", check=False).stdout)


def test_a_full_console_blocks_nothing(pair):
    pair.hosts["spark-a"].run("yes | head -c 300000 >/dev/console", timeout=30)


def test_a_wipe_undoes_an_install_and_keeps_the_host_key(pair):
    host = pair.hosts["spark-b"]
    host.run("apt-get update && apt-get install -y earlyoom && systemctl is-active earlyoom")
    host.wipe()
    assert ssh(pair, host.address, "test ! -e /usr/bin/earlyoom").returncode == 0


def test_a_cable_carries_jumbo_frames_through_a_reboot(pair):
    a, b = pair.hosts.values()
    assert carriers(a) == set()
    pair.cable(("spark-a", 0), ("spark-b", 1))
    assert eventually(lambda: carriers(a) == {"enp1s0f0np0", "enP2p1s0f0np0"})
    assert a.run("cat /sys/class/net/enp1s0f0np0/mtu").stdout == "1500\n"
    for host, port, number in ((a, 0, 10), (b, 1, 11)):
        host.put("/etc/netplan/40-cx7.yaml", NETPLAN.format(port=port, number=number), 0o600)
        host.run("netplan generate && nmcli con reload")
        for twin in ("enp1s0f", "enP2p1s0f"):
            host.run(f"nmcli con up netplan-{twin}{port}np{port}")
    a.run(JUMBO_PINGS)

    before = b.run(BOOT_ID).stdout
    b.reboot()
    assert ssh(pair, b.address, BOOT_ID).stdout not in ("", before)
    assert eventually(lambda: a.run(JUMBO_PINGS, check=False).returncode == 0)

    b.run("rm /etc/netplan/40-cx7.yaml")
    b.power_off()
    b.power_on()
    assert eventually(lambda: carriers(b) == {"enp1s0f1np1", "enP2p1s0f1np1"})
    assert "192.168." not in b.run("nm-online --wait-for-startup; ip -4 address").stdout

    with pytest.raises(LabError, match="Port 1 of spark-b has a cable"):
        pair.cable(("spark-a", 1), ("spark-b", 1))
    pair.uncable()
    assert eventually(lambda: carriers(a) == carriers(b) == set())


def test_a_power_cut_is_silent(pair):
    host = pair.hosts["spark-a"]
    with socket.create_connection((host.address, 22), timeout=5) as connection:
        assert connection.recv(256).startswith(b"SSH-")
        host.power_off()
        with pytest.raises(LabError, match="spark-a is not running"):
            host.run("true")
        host.power_on()
        connection.settimeout(0.3)
        with pytest.raises(TimeoutError):
            connection.recv(1)


def test_a_name_in_use_is_refused(pair):
    with pytest.raises(LabError, match="already up"):
        Lab.up(pair.name)
    assert Lab.find(pair.name).hosts["spark-b"].run("hostname").stdout == "spark-b\n"


def test_a_detached_lab_outlives_its_owner_until_down(pair, brief_name):
    with owner_process(brief_name, detach=True) as owner:
        os.killpg(owner.pid, signal.SIGKILL)
    lab = Lab.find(brief_name)
    assert ssh(lab, "spark-a", "true").returncode == 0
    assert lab.gateway != pair.gateway
    lab.down()
    assert eventually(lambda: traces(brief_name) == [])
    assert Lab.find(brief_name) is None


def test_nothing_outlives_a_killed_owner(brief_name):
    with owner_process(brief_name) as owner:
        os.killpg(owner.pid, signal.SIGKILL)
    assert eventually(lambda: traces(brief_name) == [])


def test_nothing_outlives_a_killed_supervisor(brief_name):
    with owner_process(brief_name):
        [supervisor] = processes(brief_name, "sparkform.lab.supervisor")
        os.kill(supervisor, signal.SIGKILL)
        assert eventually(lambda: traces(brief_name) == [])


def test_down_clears_what_a_killed_keeper_left(brief_name):
    with owner_process(brief_name):
        [keeper] = processes(brief_name, "sparkform.lab.keeper")
        os.kill(keeper, signal.SIGKILL)
        assert eventually(lambda: processes(brief_name) == [])
        down(brief_name)
        assert traces(brief_name) == []
