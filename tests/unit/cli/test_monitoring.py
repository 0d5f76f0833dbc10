"""Prometheus's own promtool reads the settings, and runs the rules over made-up series."""

import subprocess

import pytest
import yaml

from sparkform.clients import prometheus
from support.rig import ROOT
from support.servers import PROMTOOL

LAN = "gateway: {listen: lan, keys: {me: {env: MY_KEY}}}"
A, B = {"instance": "a"}, {"instance": "b"}
CHAT = A | {"service": "chat", "state": "failed"}


def series(name, values, **labels):
    named = ",".join(f'{key}="{text}"' for key, text in ({"job": "sparkform"} | labels).items())
    return {"series": f"{name}{{{named}}}", "values": values}


def state(name, values):
    return series("sparkform_service_state", values, **CHAT | {"state": name})


def room(kind, left, **labels):
    sizes = {"available": f"{left}x30", "size": "100x30"}
    return [series(f"sparkform_{kind}_{n}_bytes", v, **A, **labels) for n, v in sizes.items()]


def expiry(days):
    return series("sparkform_certificate_expiry_timestamp_seconds", f"{days * 86400}x30", **A)


UP = series("up", "1x30", **A)
# A step is a minute, and each is judged at the twentieth.
CASES = {
    "a dead host": ([UP, series("up", "1x9 0x20", **B)], "HostDown"),
    "a reboot": ([UP, series("up", "1x17 0x3 1x9", **B)], None),
    "a dead gateway": ([series("up", "1x9 0x20", **one) for one in (A, B)], "GatewayDown"),
    "a wrong key": ([], "GatewayDown"),
    "a sleeper": ([UP, series("up", "0x30", instance="a/chat"), state("asleep", "1x30")], None),
    "a pause": ([UP, state("paused", "1x30"), state("failed", "0x30")], None),
    "a long load": ([UP, state("loading", "1x30"), state("failed", "0x30")], None),
    "a failed model": ([UP, state("failed", "0x14 1x15")], "ModelFailed"),
    "one crash": ([UP, state("failed", "0x19 1 0x9")], None),
    "one restart": ([UP, series("sparkform_restarts_total", "0x9 1 1 0x18", **A)], None),
    "restarts, each forgiven": (
        [UP, series("sparkform_restarts_total", "0 1 1 0 0 " * 6, **A)],
        "Restarting",
    ),
    "room": ([UP, *room("memory", 6), *room("disk", 9, path="/"), expiry(15)], None),
    "little memory": ([UP, *room("memory", 2)], "MemoryLow"),
    "a full disk": ([UP, *room("disk", 1, path="/")], "DiskLow"),
    "an old certificate": ([UP, expiry(13)], "CertificateExpiring"),
}


def promtool(*words):
    done = subprocess.run([PROMTOOL, *words], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def test_the_rules_fire_for_faults_alone(folder, sparkform):
    (folder.path / "alerts.yml").write_text(sparkform("monitoring", "rules")[1])
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": given,
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [
                        {"labels": f'{{alertname="Sparkform{one}"}}', "value": 1}
                        for one in filter(None, [alert])
                    ],
                }
            ],
        }
        for name, (given, alert) in CASES.items()
    ]
    whole = {"rule_files": ["alerts.yml"], "tests": tests}
    (folder.path / "tests.yml").write_text(yaml.safe_dump(whole))
    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "tests.yml")


@pytest.mark.parametrize(
    ("hosts", "url", "said"),
    [
        (f"a: {{gateway: {{}}}}, b: {{address: b.test, {LAN}}}", "http://b.test:4000", "a key"),
        ("a: {gateway: {port: 81}}", "http://127.0.0.1:81", "sparkform tunnel a/gateway"),
        (f"a: {{address: a.test, {LAN}}}, b: {{}}", "http://a.test:4000", "Give b a `gateway`"),
    ],
)
def test_the_settings_name_one_gateway_and_no_key(folder, sparkform, monkeypatch, hosts, url, said):
    monkeypatch.setenv("MY_KEY", "sk-hunter2")
    folder.write(f"hosts: {{{hosts}}}")
    status, output, errors = sparkform("monitoring")
    settings, rules = yaml.safe_load_all(output)
    assert status == 0 and said in errors and "hunter2" not in output + errors and rules["groups"]
    assert settings["scrape_configs"][0]["http_sd_configs"][0]["url"] == f"{url}/metrics?targets"
    (folder.path / "scrape.yml").write_text(sparkform("monitoring", "scrape")[1])
    promtool("check", "config", "--syntax-only", "scrape.yml")


def test_a_fleet_with_no_gateway_is_told_to_add_one(folder, sparkform):
    folder.service()
    status, _, errors = sparkform("monitoring")
    assert status == 2 and "give each host a `gateway`" in errors


def test_the_team_examples_files_are_what_it_prints(controller, sparkform):
    for part, name in (("scrape", "prometheus.yml"), ("rules", "alerts.yml")):
        printed = sparkform("monitoring", part, "-i", str(ROOT / "inventories/team.yaml"))[1]
        assert printed == (ROOT / "files" / name).read_text()
    assert prometheus.RULES_FILE in (ROOT / "inventories/team.yaml").read_text()
