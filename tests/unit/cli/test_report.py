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
