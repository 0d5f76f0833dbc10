"""A role of your own: Prometheus's node exporter, with a unit, a variable and a check.

Choose its port with `vars: {exporter_port: 9101}`. Copy checks/test_exporter.py into the fleet
folder's checks/, and `sparkform verify` runs it.
"""

from pyinfra.api import deploy
from pyinfra.operations import apt, files

from sparkform.roles import current_node, managed_unit


@deploy("Node exporter")
def node_exporter(node):
    port = node.spec.vars.get("exporter_port", 9100)
    files.link(
        name="Mask the package's own unit, which no budget would count",
        path="/etc/systemd/system/prometheus-node-exporter.service",
        target="/dev/null",
        _sudo=True,
    )
    apt.packages(
        name="Install the exporter",
        packages=["prometheus-node-exporter"],
        no_recommends=True,
        update=True,
        cache_time=86400,
        _sudo=True,
    )
    managed_unit(
        node,
        "exporter",
        command=["/usr/bin/prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}"],
        memory="100 MiB",
        port=port,
        health="/metrics",
    )


node_exporter(current_node())
