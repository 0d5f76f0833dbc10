"""Two arm64 virtual machines under QEMU, which a rig takes in place of a lab."""

import os
import shlex
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import yaml

from sparkform.lab import Lab
from sparkform.lab.host import ScriptFailed
from sparkform.lab.identity import write_identities, write_ssh_config
from sparkform.lab.network import MANAGEMENT, subnet_with_uplink
from sparkform.lab.programs import CONTAINED, run
from sparkform.lab.site import Site
from support.rig import until

FIRMWARE = "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd"
# The bridge of each interface: the management port, and the twins of one cabled QSFP port.
BRIDGES = "management", "cable", "cable"


class Machine:
    def __init__(self, rack, name, number):
        self.rack, self.name, self.number = rack, name, number
        self.address = str(rack.subnet[number])
        self.folder, self.qemu = rack.site.host_folder(name), None

    def run(self, script, *, check=True, input=None, timeout=600):
        """As root, over a new SSH login."""
        ssh = "ssh", "-F", self.rack.ssh_config, "-o", "ConnectTimeout=60", self.address
        done = subprocess.run(
            [*ssh, f"sudo bash -c {shlex.quote(script)}"],
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise ScriptFailed(done.returncode, f"{self.name}# {script}", done.stdout, done.stderr)
        return done

    def boot_id(self):
        with suppress(subprocess.TimeoutExpired):
            return self.run("cat /proc/sys/kernel/random/boot_id", check=False, timeout=90).stdout

    def reboot(self):
        before = self.boot_id()
        self.run("systemctl reboot", check=False)
        time.sleep(30)
        until(lambda: self.boot_id() not in (before, "", None), 900, 5)

    def power_off(self):
        """What the guest has not written to its disk is lost."""
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
        self.qemu = None

    def power_on(self):
        argv = ["ip", "netns", "exec", self.rack.namespace, "setpriv", "--pdeathsig", "KILL"]
        argv += ["qemu-system-aarch64", "-M", "virt", "-cpu", "neoverse-n1", "-m", "4G"]
        argv += ["-nodefaults", "-display", "none", "-bios", FIRMWARE, "-device", "virtio-rng-pci"]
        argv += ["-serial", f"file:{self.folder}/console.log"]
        for disk in ("efi", "root"):
            argv += ["-drive", f"file={self.folder / disk},format=raw,if=virtio,cache=unsafe"]
        for index in range(len(BRIDGES)):
            address = f"02:4c:41:42:{self.number:02x}:{index:02x}"
            argv += ["-netdev", f"tap,id=n{index},ifname=tap{self.number}{index},script=no"]
            argv += ["-device", f"virtio-net-pci,netdev=n{index},mac={address},romfile="]
        self.qemu = subprocess.Popen(argv)
        until(self.boot_id, 900, 5)

    def wipe(self):
        self.power_off()
        for disk in ("efi", "root"):
            (self.folder / disk).unlink(missing_ok=True)
        network = {"ethernets": {MANAGEMENT: {"addresses": [f"{self.address}/24"]}}}
        (netplan := self.folder / "identity/etc/netplan").mkdir(exist_ok=True)
        (netplan / "01-management.yaml").touch(0o600)
        (netplan / "01-management.yaml").write_text(yaml.safe_dump({"network": network}))
        disks = """cd "$0"; mount -t overlay -o "lowerdir=$0/identity:$1" overlay /mnt
            mke2fs -q -t ext4 -L root -d /mnt root 8G
            mformat -C -T 65536 -i efi ::; mmd -i efi ::EFI ::EFI/BOOT
            mcopy -i efi /mnt/boot/BOOTAA64.EFI ::EFI/BOOT"""
        run(*CONTAINED, "sh", "-ec", disks, self.folder, self.rack.image)
        self.power_on()


class Rack:
    host_entry = Lab.host_entry

    def __init__(self, site, image):
        self.site, self.image, self.namespace = site, image, site.label
        self.ssh_config = site.folder / "ssh_config"
        for bridge in set(BRIDGES):
            self.ip(f"link add {bridge} up type bridge")
        self.subnet = subnet_with_uplink(self.namespace, site.label)
        self.gateway = str(self.subnet[1])
        self.hosts = {n: Machine(self, n, 10 + i) for i, n in enumerate(("spark-a", "spark-b"))}
        for host in self.hosts.values():
            for index, bridge in enumerate(BRIDGES):
                self.ip(f"tuntap add tap{host.number}{index} mode tap vnet_hdr")
                self.ip(f"link set tap{host.number}{index} mtu 9216 master {bridge} up")
        write_identities(site, self.hosts)
        write_ssh_config(site, self.ssh_config, {n: h.address for n, h in self.hosts.items()})

    def ip(self, command):
        run("ip", "-netns", self.namespace, *command.split())


@contextmanager
def rack_of_two(image):
    site = Site(f"arm64-{os.getpid()}")
    with ExitStack() as stack:
        stack.callback(site.down)
        stack.callback(os.close, site.claim())
        run("ip", "netns", "add", site.label)
        stack.callback(run, "ip", "netns", "delete", site.label)
        rack = Rack(site, image)
        for host in rack.hosts.values():
            stack.callback(host.power_off)
        yield rack
