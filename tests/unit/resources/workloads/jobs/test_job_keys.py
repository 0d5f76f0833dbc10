"""A job's keys, and the command that they give."""

import pytest

from sparkform.fleet.budget import budget_of
from sparkform.resources.content.images.desired import images_of
from sparkform.resources.guards.desired import EARLYOOM_SETTINGS, guard_files
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.jobs.desired import request_of
from sparkform.spec.problems import Invalid
from sparkform.verbs.removal.facts import DiskUsage, Item
from sparkform.verbs.removal.plan import plan_destroy, plan_prune
from support.facts import lines_of

JOB = "image: trainer, memory: 90 GiB"


def node_with(folder, keys=""):
    return folder.host(f"jobs: {{train: {{{JOB}, {keys}}}}}").nodes()["a"]


def request_with(folder, keys, *words):
    return request_of(node_with(folder, keys).declared[0], words, STOCK_SPARK, 0)


def test_it_is_supplied_and_guarded_and_claims_nothing(folder):
    node = node_with(folder)
    assert [image.name for image in images_of(node)] == ["trainer"]
    assert "--prefer" in guard_files(node)[EARLYOOM_SETTINGS]
    assert not node.workloads and not budget_of(node).claims


@pytest.mark.parametrize(
    ("keys", "present", "absent"),
    [
        ("", "--gpus all", "--entrypoint"),
        ("", "--user 1000:1000", "--restart"),
        ("", "--env=HOME=/tmp --env=USER=nvidia", "--publish"),
        ("gpu: false", "NVIDIA_VISIBLE_DEVICES=void", "--gpus"),
        ("user: root", "--user root", "HOME"),
        ("env: {HOME: /runs}", "HOME=/runs", "HOME=/tmp"),
        ("env: {TOKEN: {env: TOKEN}}", "--env TOKEN ", "hush"),
        ("command: python a.py", "python sparkform.invalid/trainer:local a.py --fast", "--rm"),
    ],
)
def test_its_container(folder, monkeypatch, keys, present, absent):
    monkeypatch.setenv("TOKEN", "hush")
    request = request_with(folder, keys, "--fast")
    assert present in " ".join(request.argv) and absent not in repr(request)


@pytest.mark.parametrize(("time", "seconds"), [("1h30m", 5400), ("never", 0)])
def test_its_time(folder, time, seconds):
    assert request_with(folder, f"time: {time}").seconds == seconds


def test_a_secret_that_is_not_set_is_refused(folder):
    with pytest.raises(Invalid, match="is not set") as refusal:
        request_with(folder, "files: {token: {env: UNSET}}")
    assert refusal.value.at == ("files", "token")


@pytest.mark.parametrize(
    ("job", "host", "key", "cause"),
    [
        (f"{JOB}, time: 10", "", "train.time", "not a length of time"),
        (f"{JOB}, time: -1h", "", "train.time", "not a length of time"),
        (f"{JOB}, time: 1:30", "", "train.time", "not a length of time"),
        (f"{JOB}, files: {{a: absent.py}}", "", "files.a", "absent.py"),
        (f"{JOB}, port: 80", "", "train.port", "port"),
        (f"{JOB}, mounts: {{runs: /runs}}", "", "mounts.runs", "not a full path"),
        (f"{JOB}, env: {{HF_TOKEN: hf_{'a1B' * 11}}}", "", "HF_TOKEN", "must not be written"),
        (f"{JOB}, env: {{URL: '{{gateway}}'}}", "", "train", "its host has none"),
        ("image: trainer, memory: 112 GiB", "", "train.memory", "111.6 GiB that a can free"),
        ("image: trainer, memory: 110 GiB", "gateway: {}", "train.memory", "can free"),
        (JOB, "accelerator: cpu", "train", "write `gpu: false`"),
        (JOB, "apps: {train: {image: a, memory: 1 GiB}}", "train", "an app has this name"),
    ],
)
def test_refusals(folder, sparkform, job, host, key, cause):
    folder.host(f"jobs: {{train: {{{job}}}}}, {host}")
    status, _, errors = sparkform("check")
    assert status == 2 and "default.yaml:2" in errors and key in errors and cause in errors


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("run trian", "train"),
        ("run train", "name one: a/train, b/train"),
        ("run a/train --stop -- more", "takes no words"),
        ("pause a --for soon", "not a length of time"),
        ("pause a --for never", "not a length of time"),
    ],
)
def test_a_bad_command_reaches_no_host(folder, sparkform, argv, cause):
    folder.write(f"hosts:\n  a: &keys {{jobs: {{train: {{{JOB}}}}}}}\n  b: *keys\n")
    status, _, errors = sparkform(*argv.split())
    assert status == 2 and cause in errors


def test_prune_keeps_what_a_running_job_uses_and_destroy_names_it(folder):
    request = request_with(folder, "")
    found = DiskUsage({}, {request.image: Item("its image")}, True, [])
    node = folder.host("address: elsewhere").nodes()["a"]
    assert lines_of(plan_prune(node, STOCK_SPARK, found, False))
    found.borrowers = [request.room.loan.holder]
    assert not lines_of(plan_prune(node, STOCK_SPARK, found, False))
    assert "end the job train" in lines_of(plan_destroy(found, models=False))
