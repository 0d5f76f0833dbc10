"""The network settings that owners' Sparks have: saved profiles, and a firewall."""

from uuid import NAMESPACE_DNS, uuid5

# As Ubuntu's NetworkManager saves a profile. Debian's, in the lab, writes no netplan files.
_PROFILE = """network:
  version: 2
  ethernets:
    NM-{uuid}:
      renderer: NetworkManager
      match:
        name: "{interface}"
      {settings}
      wakeonlan: true
      networkmanager:
        uuid: "{uuid}"
        name: "Wired connection {interface}"
        passthrough:
          {passthrough}
          ethernet._: ""
"""
# What DGX OS gives a port, and a profile that would outrank any made with the defaults.
STOCK, PREFERRED = (f'connection.autoconnect-priority: "{rank}"' for rank in (-999, 10))
# Ubuntu's NetworkManager calls this, which writes every netplan file anew.
_DELETE = "import ctypes; ctypes.CDLL('libnetplan.so.1').netplan_delete_connection(b'NM-{}', None)"
_FIREWALL = """table inet guard {{
    chain incoming {{
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established,related accept
        meta l4proto icmp accept
        tcp dport 22 accept
        {last}
    }}
}}
"""


def profile_file(interface):
    return f"/etc/netplan/90-NM-{uuid5(NAMESPACE_DNS, interface)}.yaml"


def profile_text(interface, settings="dhcp4: true", passthrough=STOCK):
    uuid = uuid5(NAMESPACE_DNS, interface)
    return _PROFILE.format(**locals())


def save_profiles(host, interfaces, passthrough=STOCK):
    for name in interfaces:
        host.put(profile_file(name), profile_text(name, passthrough=passthrough), 0o600)
    host.run("/usr/libexec/netplan/generate; nmcli connection reload")


def delete_profile(host, interface):
    host.run("python3", input=_DELETE.format(uuid5(NAMESPACE_DNS, interface)))


def active_profile(host, interface):
    return host.run(f"nmcli -g GENERAL.CONNECTION device show {interface}").stdout.strip()


def admit_only_ssh_and_ping(host, last=""):
    """The rest is dropped, unless a `last` rule rejects it."""
    host.run("nft destroy table inet guard; nft -f -", input=_FIREWALL.format(last=last))
