"""Prometheus's settings for a fleet. They name one gateway, which lists all else."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from urllib.parse import urljoin, urlsplit

import yaml

from sparkform.agent.paths import GATEWAY_NAME
from sparkform.agent.system import Json
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.gateway.host.metrics import TARGETS
from sparkform.spec import BadInput
from sparkform.spec.problems import Place

KEY_FILE, RULES_FILE = "/etc/prometheus/key", "/etc/prometheus/alerts.yml"


def rules() -> str:
    return (files(__package__) / "alerts.yml").read_text("utf-8")


def gateway_for(nodes: Sequence[Node]) -> tuple[Workload, bool]:
    """Choose the gateway to ask, and tell whether Prometheus is an app beside it."""
    gateways = [node.gateway for node in nodes if node.gateway]
    if not gateways:
        fix = "give each host a `gateway`, which serves its metrics"
        raise BadInput.at(Place(), "the fleet has no gateway", fix)
    best = max(gateways, key=lambda one: (_has_prometheus(one.node), one.is_reachable))
    return best, _has_prometheus(best.node)


def settings(gateway: Workload, is_beside: bool, hostname: Callable[[Node], str]) -> str:
    near = f"http://{GATEWAY_NAME}:{gateway.port}"
    url = urljoin(near if is_beside else gateway.url(hostname(gateway.node)), TARGETS)
    listing: Json = {"url": url, "refresh_interval": "15s"}
    job: Json = {"job_name": "sparkform", "scheme": urlsplit(url).scheme, "scrape_interval": "15s"}
    if gateway.spec.named_keys:
        for asker in (job, listing):
            # Prometheus 2.42 has no default type where it asks for the list.
            asker["authorization"] = {"type": "Bearer", "credentials_file": KEY_FILE}
    job["http_sd_configs"] = [listing]
    return yaml.safe_dump({"rule_files": [RULES_FILE], "scrape_configs": [job]}, sort_keys=False)


def _has_prometheus(node: Node) -> bool:
    """By the last part of an image's name, since prometheus/node-exporter is another program."""
    names = (one.image.partition("@")[0].rpartition("/")[2] for one in node.workloads if one.image)
    return any(name.partition(":")[0] == "prometheus" for name in names)
