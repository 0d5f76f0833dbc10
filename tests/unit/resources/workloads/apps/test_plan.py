"""An app's keys and its unit."""

import os
from pathlib import Path

import pytest

from sparkform.agent.unit_text import words_of
from sparkform.fleet.budget import budget_of
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.host import probe
from sparkform.resources.units.records import version_in
from sparkform.resources.workloads.apps.desired import apps_of, version_of
from sparkform.resources.workloads.apps.host.container import (
    Overrun,
    ReadOverrun,
    kept_apart,
)
from sparkform.resources.workloads.apps.kind import KIND
from sparkform.resources.workloads.host.launch import completed
from sparkform.resources.workloads.states import Look
from support.facts import GIB, running
from support.fleets import TINY

APP = "image: page, memory: 2 GiB"


def app_with(folder, keys="", host=""):
    (app,) = apps_of(folder.host(f"apps: {{page: {{{APP}, {keys}}}}}, {host}").nodes()["a"])
    return app


def argv_with(folder, keys="", host=""):
    return words_of(version_of(app_with(folder, keys, host), STOCK_SPARK).text, "ExecStart")


@pytest.mark.parametrize(
    ("keys", "host", "present", "absent"),
    [
        ("", "", "--memory 2147483648 --memory-swap 2147483648", "--gpus"),
        ("", "", "--network sparkform", "--publish"),
        ("port: 80", "", "--publish 127.0.0.1:80:80", "0.0.0.0"),
        ("port: 80, listen: lan", "", "--publish 0.0.0.0:80:80", "127.0.0.1"),
        ("port: '12000:8188'", "", "--publish 127.0.0.1:12000:8188", "0.0.0.0"),
        ("port: 12:30", "", "--publish 127.0.0.1:12:30", "750"),
        ("port: ':5432', health: /", "", "--network-alias page", "--publish"),
        ("gpu: true", "", "--gpus all", "void"),
        ("command: --flag 1", "", ":local --flag 1", "--entrypoint"),
        (
            "command: serve --flag",
            "",
            "--entrypoint serve sparkform.invalid/page:local --flag",
            "@",
        ),
        ("env: {URL: '{gateway}'}", "gateway: {port: 44}", "URL=http://gateway:44/v1", "{gateway}"),
        ("env: {TOKEN: {env: X}}", "", "--env TOKEN --env", "TOKEN="),
        (
            "volumes: {d: /d}",
            "storage: /s",
            "source=/s/sparkform/volumes/page/d,target=/d",
            "readonly",
        ),
        ("files: {/k: {env: X}}", "", "page.service/file-k,target=/k,readonly", "/etc/sparkform"),
        ("mounts: {~/a b: /in}", "", "source=/home/nvidia/a b,target=/in ", "readonly"),
        ("mounts: {'/x,y/': '/in:ro'}", "", '"source=/x,y",target=/in,readonly', "--user"),
        ("user: nvidia", "", "--user 1000:1000", "nvidia"),
        ("user: 'nvidia:44'", "", "--user 1000:44", "nvidia"),
        ("user: postgres", "", "--user postgres", "1000:1000"),
        ("user: 12:30", "", "--user 12:30", "750"),
    ],
)
def test_its_container(folder, keys, host, present, absent):
    argv = " ".join(argv_with(folder, keys, host))
    assert present in argv and absent not in argv


def test_the_host_fills_in_the_working_directory_and_the_gateway(folder):
    argv = argv_with(folder, "files: {k: {env: X}}, env: {A: target=WORKDIR/}")
    done = completed(argv[argv.index("/usr/bin/docker") :], "/app/", "172.18.0.1")
    assert done[1:3] == ["run", "--add-host=gateway:172.18.0.1"] and "A=target=WORKDIR/" in done
    assert any(word.endswith(",target=/app/k,readonly") for word in done)


@pytest.mark.parametrize(
    ("app", "host", "key", "cause"),
    [
        ("image: page", "", "page", "memory"),
        ("image: page, memory: 1 MiB", "", "memory", "so little"),
        (f"{APP}, health: /x", "", "health", "needs a port"),
        (f"{APP}, listen: lan", "", "listen", "needs a port"),
        (f"{APP}, port: 4001", "gateway: {}", "port", "the gateway also listens"),
        (
            f"{APP}, port: 2000",
            f"services: {{c: {{model: {TINY}, port: 2000}}}}",
            "port",
            "`c` also",
        ),
        (APP, f"services: {{page: {{model: {TINY}}}}}", "page", "a service has this name"),
        (f"{APP}, env: {{U: '{{gateway}}'}}", "", "page", "its host has none"),
        (f"{APP}, env: {{OPENAI_API_KEY: sk-1}}", "", "OPENAI_API_KEY", "must not be written"),
        (f"{APP}, gpu: true", "accelerator: cpu", "gpu", "accelerator: cpu"),
        (f"{APP}, volumes: {{a: /d, b: /d/}}", "", "b", "is at /d too"),
        (f"{APP}, volumes: {{a: data}}", "", "a", "not a path inside"),
        (f"{APP}, volumes: {{a: /}}", "", "a", "not a path inside"),
        (f"{APP}, files: {{a: absent.yml}}", "", "a", "absent.yml"),
        (f"{APP}, mounts: {{pictures: /in}}", "", "pictures", "not a full path on the host"),
        (f"{APP}, mounts: {{/a: in}}", "", "/a", "not a path inside"),
        (f"{APP}, mounts: {{/a: '/in:z'}}", "", "/a", "end it with `:ro`"),
        (f"{APP}, mounts: {{/a: /in, /b: /in/}}", "", "/b", "`/a` is at /in too"),
        (f"{APP}, mounts: {{/a: /in}}, volumes: {{v: /in}}", "", "v", "`/a` is at /in too"),
        (f"{APP}, mounts: ['/a:/in']", "", "mounts", "{HOST PATH: PATH}"),
        (f"{APP}, user: 'a b'", "", "user", "the SSH user's"),
        (f"{APP}, user: -1", "", "user", "is not a user"),
        (f"{APP}, port: '127.0.0.1:80:80'", "", "port", "`listen: lan`"),
        (f"{APP}, port: '80:80/udp'", "", "port", '"12000:8080"'),
        (f"{APP}, port: '80:'", "", "port", "is not a port"),
        (f"{APP}, port: '0:80'", "", "port", "from 1 to 65535"),
        (f"{APP}, port: '80:65536'", "", "port", "from 1 to 65535"),
        (f"{APP}, port: ['80:80']", "", "port", "has one port"),
        (f"{APP}, port: '4001:80'", "gateway: {}", "port", "also listens on port 4001"),
        (f"{APP}, port: ':80', listen: lan", "", "listen", "is not published"),
        (f"{APP}, after: [db]", "", "after[0]", "no app named `db`"),
        (f"{APP}, after: page", "", "after", "page after page"),
        (f"{APP}, after: [c]", f"services: {{c: {{model: {TINY}}}}}", "after[0]", "is no app"),
        (f"{APP}, after: [b]}}, b: {{{APP}, enabled: false", "", "after[0]", "never start"),
        (
            f"{APP}, after: [b]}}, b: {{{APP}, after: [c]}}, c: {{{APP}, after: [page]",
            "",
            "page.after",
            "page after b after c after page",
        ),
    ],
)
def test_refusals(folder, app, host, key, cause):
    problem = folder.host(f"apps: {{page: {{{app}}}}}, {host}").problem()
    assert problem.place.key.endswith(key) and cause in str(problem)


def test_a_folder_under_files_is_one_mount_that_follows_its_contents(folder, tmp_path):
    for name in ("top.yml", "deep/er.yml", ".git/config"):
        (file := tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    app = app_with(folder, f"files: {{/etc/page: {tmp_path}/conf}}")
    assert list(app.local_files) == ["etc/page/deep/er.yml", "etc/page/top.yml"]
    before = version_of(app, STOCK_SPARK).text
    assert before.count("--mount") == 1 and "/etc/page,target=/etc/page,readonly" in before
    (tmp_path / "conf/deep/new.yml").touch()
    assert version_of(app, STOCK_SPARK).text != before


@pytest.mark.parametrize(
    ("make", "keys", "cause"),
    [
        (Path.mkdir, "", "holds no file"),
        (lambda path: path.symlink_to(path.parent), "", "is a link to a folder"),
        (lambda path: path.symlink_to("nowhere"), "", "cannot be read"),
        (os.mkfifo, "", "is not a plain file"),
        (lambda path: path.write_text("key"), "env: {KEY: {file: FILE}}", "is a secret"),
        (Path.touch, "volumes: {v: /conf/data}", "`/conf/data` lies inside it"),
    ],
)
def test_folders_that_are_refused(folder, tmp_path_factory, make, keys, cause):
    make(file := tmp_path_factory.mktemp("conf") / "one")
    app = f"{APP}, files: {{/conf: {file.parent}}}, {keys.replace('FILE', str(file))}"
    problem = folder.host(f"apps: {{page: {{{app}}}}}").problem()
    assert problem.place.key.endswith("files./conf") and cause in str(problem)


@pytest.mark.parametrize(
    ("port", "asked"), [("'12000:8080'", (12000, "127.0.0.1")), ("':8080'", (8080, "172.18.0.2"))]
)
def test_its_probe_finds_the_inner_port_even_with_no_record(folder, monkeypatch, port, asked):
    def request(port, path, address):
        return 200 if (port, address) == asked else 0, ""

    routes = "".join(f"  |-- {at}\n     /32 host LOCAL\n" for at in ("127.0.0.1", "172.18.0.2"))
    tables = {"tcp": "   0: 00000000:1F90 00000000:0000 0A 0\n", "fib_trie": routes}
    monkeypatch.setattr(probe, "processes_in", lambda cgroup: {7})
    monkeypatch.setattr(probe, "read_text", lambda path: tables.get(path.name, ""))
    monkeypatch.setattr(probe, "request", request)
    version = version_of(app_with(folder, f"port: {port}, health: /"), STOCK_SPARK)
    for one in (version, version_in(version.unit, version.text)):
        assert probe.probe_of(one).run() is None


def test_it_is_budgeted_and_keeps_its_port_from_services(folder, sparkform):
    node = app_with(folder, "port: 30000", f"services: {{chat: {{model: {TINY}}}}}").node
    assert budget_of(node).counted["page"] == 2 * GIB and node.spec.services["chat"].port == 30001
    folder.host("apps: {page: {image: page, memory: 115 GiB}, small: {image: page, memory: 1 GiB}}")
    status, _, errors = sparkform("check")
    assert status == 2 and "park page with `enabled: false`" in errors


@pytest.mark.parametrize("keys", ["", "port: 80", "port: 80, listen: lan, command: x --publish y"])
def test_on_trial_it_has_neither_its_port_nor_its_name(folder, keys):
    argv = argv_with(folder, keys)
    apart = " ".join(kept_apart(argv[argv.index("/usr/bin/docker") :]))
    assert "--network-alias" not in apart and ":80:80" not in apart
    assert ("--publish 127.0.0.1::80 " in apart) == bool(keys)
    assert apart.endswith("--publish y") == ("command" in keys)


@pytest.mark.parametrize(("limit", "is_told"), [(2 * GIB, True), (GIB, False), (0, False)])
def test_status_tells_of_an_overrun_until_the_limit_changes(folder, limit, is_told):
    app = app_with(folder)
    replies = {ReadOverrun: Overrun(limit, 10**9)}
    look = Look(running(version_of(app, STOCK_SPARK)), lambda query: replies.get(type(query)))
    state = KIND.state(app, look)
    assert state.word == "running"
    assert ("took more than its `memory` of 2.0 GiB" in str(state.fault)) == is_told


@pytest.mark.parametrize(
    ("socket", "lack"),
    [
        ("00000000:1F90 00000000:0000 0A", None),
        (f"{0:032}:1F90 {0:032}:0000 0A", None),
        ("0100007F:1F90 00000000:0000 0A", "at 0.0.0.0"),
        (f"{0:024}01000000:1F90 {0:032}:0000 0A", "at 0.0.0.0"),
        ("020012AC:1F90 010012AC:9C40 01", "listened on port 8080"),
    ],
)
def test_its_probe_looks_at_the_containers_own_sockets(monkeypatch, socket, lack):
    monkeypatch.setattr(probe, "processes_in", lambda cgroup: {7})
    monkeypatch.setattr(
        probe, "read_text", lambda path: f"  sl\n   0: {socket} 00000000:00000000\n"
    )
    found = probe.Probe("unit", 8080, None, "slice").run()
    assert lack in found if lack else found is None
