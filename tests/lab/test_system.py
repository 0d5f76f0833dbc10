"""Each key of `system` is set, mended and undone. No real GPU, radio or boot loader is touched."""

import pytest

from support.nvidia import make_spark
from support.rig import is_untouched, until

# As grub-mkconfig reads its settings.
UPDATE_GRUB = """#!/bin/sh
GRUB_CMDLINE_LINUX_DEFAULT=quiet
for file in /etc/default/grub.d/*.cfg; do [ ! -e "$file" ] || . "$file"; done
mkdir -p /boot/grub
printf "menuentry 'DGX OS' {\\nlinux /boot/vmlinuz-6.17 %s\\n}\\n" \\
    "$GRUB_CMDLINE_LINUX_DEFAULT" >/boot/grub/grub.cfg
"""
IW = """#!/bin/sh
case "$3" in
"") printf 'phy#0\\n\\tInterface wlP9s9\\n\\t\\tssid studio\\n\\t\\ttype managed\\n' ;;
get) echo "Power save: $(cat /run/power-save 2>/dev/null || echo on)" ;;
set) echo "$5" >/run/power-save ;;
esac
"""
SETTINGS = {
    "gpu_clock_max": 2200,
    "sysctl": {"net.core.somaxconn": 5000, "net.ipv4.tcp_rmem": "4096  131072 8000000"},
    "headless": True,
    "kernel_args": ["kho=off"],
    "hold": ["curl", "make"],
    "wifi_power_save": False,
}
# For each key: what shows it, what that gives once it is set, and how an owner or update undoes it.
KEYS = {
    "gpu_clock_max": ("cat /run/gpu-cap", "300,2200", "systemctl disable --now sparkform.clock"),
    "sysctl": ("sysctl -n net.core.somaxconn", "5000", "sysctl -w net.core.somaxconn=4097"),
    "headless": ("systemctl get-default", "multi-user", "systemctl set-default graphical.target"),
    "kernel_args": ("cat /boot/grub/grub.cfg", "quiet kho=off", "sed -i s/kho=off// /boot/grub/*"),
    "hold": ("apt-mark showhold", "curl\nmake", "apt-mark unhold curl"),
    "wifi_power_save": ("iw dev wlP9s9 get power_save", "off", "iw dev wlP9s9 set power_save on"),
}


@pytest.fixture
def host(rig):
    make_spark(host := rig.host("a"))
    host.put("/usr/sbin/update-grub", UPDATE_GRUB, 0o755)
    host.put("/usr/sbin/iw", IW, 0o755)
    host.run("update-grub; apt-mark hold make; systemctl set-default graphical.target")
    return host


def shown(host):
    return {key: host.run(command, check=False).stdout for key, (command, *_) in KEYS.items()}


def are_set(host):
    return all(KEYS[key][1] in text for key, text in shown(host).items())


@pytest.mark.parametrize("ending", ["the keys go", "destroy"])
def test_each_setting_is_made_mended_and_undone(rig, host, ending):
    found, boot = shown(host), host.run("cat /proc/sys/kernel/random/boot_id").stdout
    rig.declare(a={"accelerator": "cuda", "system": SETTINGS})
    changes = rig.report("plan", status=3)["spark-a"]["changes"]
    assert all(any(f"set system.{key}" in line for line in changes) for key in KEYS)
    assert sum("takes a reboot" in line for line in changes) == 2 and shown(host) == found
    rig.apply()
    assert are_set(host) and "wifi.powersave=2" in host.run("NetworkManager --print-config").stdout
    assert host.run("cat /proc/sys/kernel/random/boot_id").stdout == boot
    assert "system.kernel_args is waiting for a reboot" in rig.sparkform("status", status=1)
    if ending == "destroy":
        rig.sparkform("destroy", "-y")
    else:
        rig.sparkform("plan")
        host.reboot()
        until(lambda: "2200" in shown(host)["gpu_clock_max"])
        assert shown(host)["sysctl"] == "5000\n"
        host.run("; ".join(drift for *_, drift in KEYS.values()))
        problems = rig.sparkform("status", status=1).replace("\n", " ")
        assert all(f"due: set system.{key}" in problems for key in KEYS)
        assert "test_settings_are_in_force" in rig.failing_checks()
        rig.apply()
        assert are_set(host)
        rig.declare(a={"accelerator": "cuda"})
        assert "put system.headless back" in rig.apply()
        rig.sparkform("plan")
    assert shown(host) == found
    assert not host.run("find /etc -name '*zz-sparkform*' -o -name 'sparkform.clock*'").stdout


def test_a_sysctl_that_is_unknown_refused_or_never_confirmed_changes_nothing(rig, host):
    rig.declare(a={"system": {"sysctl": {"net.core.no_such": 1}}})
    assert "its kernel has no such sysctl" in rig.apply(status=1) and is_untouched(host)
    found = shown(host)["sysctl"]
    rig.declare(a={"system": {"sysctl": {"net.core.somaxconn": 5000, "net.ipv4.tcp_rmem": "x"}}})
    assert "the kernel refuses net.ipv4.tcp_rmem" in rig.apply(status=1)
    assert (
        shown(host)["sysctl"] == found
        and not host.run("ls /etc/sysctl.d | grep zz-", check=False).stdout
    )
    trial = "from sparkform.resources.machine.system.host.changes import TrySysctls\n"
    trial += "TrySysctls({'sysctl.net.core.somaxconn': '5000'}).run()"
    host.run("PYTHONPATH=/opt/sparkform/onhost.pyz python3 -", input=trial)
    assert shown(host)["sysctl"] == "5000\n"
    until(lambda: shown(host)["sysctl"] == found, pause=3)
