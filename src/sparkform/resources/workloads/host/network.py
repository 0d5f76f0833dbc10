"""The network of apps and jobs, which only the host can reach into."""

import tempfile

from sparkform.agent.docker import ask_docker
from sparkform.agent.paths import APP_BRIDGE, APP_NETWORK, DOCKER, RUNTIME
from sparkform.agent.records import change_host_record, host_record
from sparkform.agent.system import Failure, exclusively, run

_TABLE = "sparkform"
# A neighbour can route to a container's own address, and before Docker 28 to a port that is
# published on loopback. What a table of its own drops, no rule of Docker's can let in.
_RULES = f"""table inet {_TABLE}
flush table inet {_TABLE}
table inet {_TABLE} {{
  chain apps {{
    type filter hook forward priority filter - 10
    oifname != "{APP_BRIDGE}" accept
    iifname "{APP_BRIDGE}" accept
    ct direction reply accept
    ct state related accept
    ct status dnat ct original ip daddr != 127.0.0.0/8 accept
    drop
  }}
}}
"""
_BRIDGE_NAME = "com.docker.network.bridge.name"


def set_up() -> None:
    with exclusively(RUNTIME / "network.lock"):
        install_filter()
        if not (found := ask_docker(f"/networks/{APP_NETWORK}")):
            with change_host_record() as record:
                record.networks.add(APP_NETWORK)
            run(DOCKER, "network", "create", f"--opt={_BRIDGE_NAME}={APP_BRIDGE}", APP_NETWORK)
        elif (found.get("Options") or {}).get(_BRIDGE_NAME) != APP_BRIDGE:
            raise Failure(f"Docker has a network `{APP_NETWORK}` that sparkform did not make")


def install_filter() -> None:
    """The watch calls this too, since a reload of the owner's firewall may flush every table."""
    if "drop" not in run("nft", "list", "table", "inet", _TABLE, check=False).stdout:
        with tempfile.NamedTemporaryFile("w", dir=RUNTIME) as rules:
            print(_RULES, file=rules, flush=True)
            run("nft", "--file", rules.name)


def host_address() -> str:
    return str(ask_docker(f"/networks/{APP_NETWORK}")["IPAM"]["Config"][0]["Gateway"])


def take_down() -> None:
    if APP_NETWORK in host_record().networks:
        run(DOCKER, "network", "rm", APP_NETWORK, check=False)
        run("nft", "delete", "table", "inet", _TABLE, check=False)
