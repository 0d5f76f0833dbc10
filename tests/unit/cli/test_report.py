import json

from sparkform.cli.report import report_of

HOST = """
address: attic.example
ssh: {user: quill}
gateway: {keys: {lodger: {env: KEY}}}
apps: {page: {image: "registry.example:5000/a/page", memory: 1 GiB, env: {A: {env: OTHER}}}}
"""


def test_what_only_the_controller_knows_is_replaced_for_a_host_that_is_down(folder, monkeypatch):
    monkeypatch.setenv("KEY", "first-value")
    monkeypatch.setenv("OTHER", "second-value")
    folder.host(", ".join(HOST.strip().splitlines()))
    fleet = folder.load()
    said = "quill attic.example lodger first-value second-value registry.example"
    found = json.loads(report_of(fleet, {name: {"problems": [said]} for name in fleet.hosts}))
    safe = "<user-1> <host-2> <user-2> <secret> <secret> <host-3>"
    assert found["hosts"] == {"<host-1>": {"problems": [safe]}}


def test_free_text_stays_out_unless_it_is_asked_for(folder):
    settings = {
        "args": "[--temp, 0.6, --system, 'a planted, plan', --tag=planted, --token, 4711]",
        "command": "/home/planted/run -np 4 planted",
        "env.THREADS": "8",
        "env.NOTE": "planted",
        "env.DOOR_PASS": "4711",
        "expect": "'planted' to 'Who?'",
        "context": "32k",
    }
    fleet, unit = folder.host("").load(), {"settings": settings, "log": ["asked: planted"]}
    found = {"a": {"units": {"chat": unit}}}
    text = report_of(fleet, found)
    assert "planted" not in text and "4711" not in text
    assert '"--temp 0.6 --system <text> --tag=<text> --token <text>"' in text
    assert '"env.THREADS": "8"' in text and '"context": "32k"' in text
    assert "asked: planted" in report_of(fleet, found, with_text=True)
