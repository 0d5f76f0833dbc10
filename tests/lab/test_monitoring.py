"""A real Prometheus, as an app, with the settings and the rules that `monitoring` prints."""

import re
import time

import pytest

from support.apps import PROMETHEUS, prometheus_layer, query
from support.clients import GATEWAY, KEY, ask, chat
from support.containers import log_in, serving_registry
from support.crowd import tiny_service
from support.registry import layer
from support.rig import CHAT, send, service, until

FILES = {"/etc/prometheus/key": {"env": "KEY"}}
FILES |= {"/etc/prometheus/prometheus.yml": "scrape", "/etc/prometheus/alerts.yml": "rules"}
# These tell of the machine that the lab runs on.
SHORTAGES = "SparkformDiskLow|SparkformMemoryLow"
HOLD_SECONDS = 8


@pytest.mark.real_model
def test_it_fires_for_a_failed_model_and_a_dead_host_and_for_nothing_routine(rig, tmp_path_factory):
    def declare(**keys):
        replica = {"chat": tiny_service(rig, 0, **keys)}
        others = {"lazy": tiny_service(rig, 1, start="on-demand")}
        others["embed"] = service(task="embed", context=128)
        on_a = {"gateway": GATEWAY, "services": replica, "apps": {"prometheus": app}}
        rig.declare(a=on_a, b={"gateway": GATEWAY, "services": replica | others})

    def fired():
        ever = f'max_over_time(ALERTS{{alertstate="firing",alertname!~"{SHORTAGES}"}}[1h])'
        return {
            (one["metric"]["alertname"], one["metric"].get("instance")) for one in query(a, ever)
        }

    a, b = map(rig.host, "ab")
    with serving_registry(rig.lab.gateway, tmp_path_factory.mktemp("r"), layer({})) as registry:
        log_in(rig, registry, "a")
        registry.publish("lab/prometheus:1", [prometheus_layer()], **PROMETHEUS)
        app = {"image": f"{registry.name}/lab/prometheus:1", "port": 9090, "memory": "400 MiB"}
        app["volumes"] = {"data": "/prometheus"}
        rig.env["KEY"] = KEY
        declare()
        for part in ("scrape", "rules"):
            text = rig.sparkform("monitoring", part)
            # Only the times are shortened. One rule waits for the first scrape, and keeps its own.
            text = re.sub(r"(?<!\)\n        )for: \d+m", f"for: {HOLD_SECONDS}s", text)
            text = text[text.index("# ") :].replace("15s", "4s")
            start = "global: {evaluation_interval: 2s}\n" if part == "scrape" else ""
            (rig.folder / part).write_text(start + text)
        app["files"] = FILES
        declare()
        rig.apply()
        until(
            lambda: query(a, 'sparkform_service_state{instance="spark-b",state="answering"} == 1')
        )
        until(lambda: query(a, 'llamacpp:prompt_tokens_total{instance="spark-b/chat"}'))
        assert not query(a, "sparkform_metrics_missing == 1")
        status, said = ask(a, "/v1/embeddings", {"model": "embed", "input": "a b " * 600})
        assert status == 400 and "longer than the `context` of `embed`" in said

        rig.sparkform("pause", "embed")
        declare(slots=3)
        rig.apply()
        b.run("systemctl stop sparkform-lazy")
        until(lambda: query(a, 'sparkform_service_state{service="lazy",state="asleep"} == 1'))
        time.sleep(2 * HOLD_SECONDS)
        assert chat(a)[0] == 200 and not fired()

    b.run("for model in /var/lib/sparkform/models/tiny-0-*/*.gguf; do echo >$model; done")
    send(b, "KILL", CHAT)
    until(lambda: ("SparkformModelFailed", "spark-b") in fired())
    b.power_off()
    until(lambda: ("SparkformHostDown", "spark-b") in fired())
    assert {instance for _, instance in fired()} == {"spark-b"}
