"""What can go wrong on a lab host. Each fault lasts as long as its block."""

from contextlib import contextmanager

# What a switch writes to. On a Spark they share the root file system.
_WRITTEN = "/var/lib/sparkform/state /opt/sparkform/state /etc/sparkform /etc/systemd/system"
_DISK = "/mnt/small"


def fill(host, mount):
    """Shrink a tmpfs to what is in use, which takes no memory, and fill the rest."""
    used = f"$(df --output=used {mount} | tail -1 | tr -d ' ')"
    host.run(
        f"for try in {{1..100}}; do mount -o remount,size=$(({used} + 1))k {mount} && break; done"
    )
    host.run(f"cat /dev/zero >>{mount}/filling", check=False)


def make_room(host, mount):
    host.run(f"rm -f {mount}/filling; mount -o remount,size=4g {mount}")


@contextmanager
def full_run_folder(host):
    fill(host, "/run")
    yield
    make_room(host, "/run")


@contextmanager
def full_disk(host):
    """Afterwards its folders are back on the host's own disk, which outlasts a reboot."""
    host.run(f"mkdir -p {_DISK} {_WRITTEN} && mount -t tmpfs -o size=64m none {_DISK}")
    each = f"set -e; for folder in {_WRITTEN}; do %s; done"
    host.run(each % f"cp -a --parents $folder {_DISK}; mount --bind {_DISK}$folder $folder")
    fill(host, _DISK)
    yield
    back = "mkdir -p /mnt/root; mount --bind / /mnt/root; find /mnt/root$folder -mindepth 1 -delete"
    host.run(each % f"{back}; cp -a $folder/. /mnt/root$folder; umount -l /mnt/root $folder")
    host.run(f"umount -l {_DISK}")


@contextmanager
def read_only_etc(host):
    host.run("mount --rbind /etc /etc && mount -o remount,bind,ro /etc")
    yield
    host.run("umount -l /etc")


@contextmanager
def dropped_packets(host, interfaces="en*"):
    """As with a cut cable, nobody is told."""
    chain = 'chain %s { type filter hook %s priority 0; %sifname "%s" drop; }'
    rules = (chain % (hook, hook, hook[0], interfaces) for hook in ("input", "output"))
    host.run("nft -f -", input="table inet cut {\n" + "\n".join(rules) + "\n}\n")
    yield
    host.run("nft delete table inet cut")


@contextmanager
def held_port(host, port):
    """It is taken as soon as its server lets go of it."""
    bind = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); time.sleep(999)"
    loop = f'until python3 -ISc "{bind}" 2>/dev/null; do sleep 0.3; done'
    host.put("/run/hold-port", f"#!/bin/sh\n{loop}\n")
    host.run("systemd-run --collect --unit=holder sh /run/hold-port")
    yield
    host.run("systemctl stop holder")


def damage_records(host):
    """Empty the first copy of each."""
    host.run("find /var/lib/sparkform/state -name '*.json' -exec truncate -s 0 {} +")
