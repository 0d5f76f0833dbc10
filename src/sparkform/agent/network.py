"""Look at addresses, sockets and the servers behind them."""

import http.client
import json
import re
import socket
import ssl
from collections.abc import Sequence
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from pathlib import Path
from typing import NamedTuple

from sparkform.agent.system import Json, read_text, run

ACCEPT_SECONDS = 60


class Address(NamedTuple):
    value: IPv4Interface | IPv6Interface
    is_global: bool = True
    is_leased: bool = False
    # It cannot be bound yet.
    is_tentative: bool = False


class Device(NamedTuple):
    """A network interface, as `ip address` shows it."""

    name: str
    addresses: list[Address]
    has_carrier: bool = True
    mtu: int = 0


def devices(*selection: str) -> list[Device]:
    def address(info: Json) -> Address:
        value = ip_interface(f"{info['local']}/{info['prefixlen']}")
        return Address(value, info["scope"] == "global", "dynamic" in info, "tentative" in info)

    return [
        Device(
            name=entry["ifname"],
            addresses=[address(info) for info in entry.get("addr_info", ()) if "local" in info],
            has_carrier="LOWER_UP" in entry["flags"],
            mtu=entry["mtu"],
        )
        for entry in json.loads(run("ip", "-json", "address", *selection).stdout)
    ]


def ipv4_routes() -> list[Json]:
    return list(json.loads(run("ip", "-json", "-4", "route").stdout))


def split_endpoint(endpoint: str) -> tuple[str, int]:
    address, _, port = endpoint.rpartition(":")
    return address, int(port)


def request(
    port: int,
    path: str,
    body: Json | None = None,
    key: str | None = None,
    timeout: float = 5,
    address: str = "127.0.0.1",
    has_tls: bool = False,
) -> tuple[int, str]:
    """Give the status and text of the reply; status 0 if there was none."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    connection = http.client.HTTPConnection(address, port, timeout=timeout)
    if has_tls:
        # The certificate is for the name that clients use, and not for loopback.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(address, port, timeout=timeout, context=context)
    try:
        method, content = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, content, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)
    finally:
        connection.close()


def metric_values(metrics: str, names: Sequence[str | None]) -> list[str]:
    lines = (line for line in metrics.splitlines() if re.split(r"[{ ]", line)[0] in names)
    return [line.split()[-1] for line in lines]


def read_key(file: str | None) -> str | None:
    """A file that has gone gives none, which the server then refuses."""
    return (read_text(Path(file)).strip() or None) if file else None


def has_address(address: str) -> bool:
    with socket.socket() as trial:
        try:
            trial.bind((address, 0))
        except OSError:
            return False
    return True


def accepts_a_client(endpoint: str) -> bool:
    """Whether a peer that takes one client at a time is free: it hangs up on nonsense.

    The kernel completes a connection even for a frozen peer, so only the hang-up counts.
    """
    try:
        with socket.create_connection(split_endpoint(endpoint), timeout=3) as connection:
            connection.settimeout(ACCEPT_SECONDS)
            # No RPC command has this number. Staying connected alerts the peer's watch.
            connection.sendall(b"\xff")
            return connection.recv(1) == b""
    except OSError:
        return False


def sockets(*selection: str, with_processes: bool = True) -> str:
    processes = ["--processes"] if with_processes else []
    return run("ss", "--no-header", "--numeric", "--tcp", *processes, *selection).stdout
