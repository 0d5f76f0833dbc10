"""What needs a network is done once, in an image, and never at a start."""

import os
import re
import subprocess

import pytest

from sparkform.resources.content.images.facts import ImageFacts
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.services.mods.host import FORGET_DRIVER
from sparkform.resources.workloads.services.mods.plan import plan
from support.facts import lines_of
from support.fleets import stock_version

GEMMA, GPT_OSS = "google/gemma-4-E4B-it", "openai/gpt-oss-20b"
VLLM = "engine: vllm, image: mine, memory: 0.4"
OTHER = "engine: container, image: mine, memory: 0.4, command:"
MODDED = f"{VLLM}, mods: [mods/fix]"


def write_mod(folder, name="fix", script="true"):
    (folder.path / "mods" / name).mkdir(parents=True, exist_ok=True)
    (folder.path / "mods" / name / "run.sh").write_text(f"#!/bin/sh\n{script}\n")


def planned(folder, keys, model=GEMMA, host="", images=(), content="local"):
    node = folder.service(keys, model=model, host=host).nodes()["a"]
    return plan(node, STOCK_SPARK, ImageFacts(True, True, set(images), {"mine": content}))


def job(*arguments, **options):
    (step,) = planned(*arguments, **options).steps
    return step.request


@pytest.mark.parametrize(
    ("keys", "model", "contents"),
    [
        (VLLM, GEMMA, None),
        (MODDED, GEMMA, "the mod fix"),
        (VLLM, GPT_OSS, "gpt-oss's vocabulary"),
        (f"{VLLM}, args: --reasoning-parser openai_gptoss", GEMMA, "gpt-oss's vocabulary"),
        (MODDED, GPT_OSS, "the mod fix and gpt-oss's vocabulary"),
        (f"{OTHER} 'sglang serve --host {{host}}'", GPT_OSS, "gpt-oss's vocabulary"),
        (f"{OTHER} 'llama-server --host {{host}}'", GPT_OSS, None),
    ],
)
def test_what_goes_into_an_image(folder, keys, model, contents):
    write_mod(folder)
    wanted = [f"put {contents} into the image of chat"] if contents else []
    assert lines_of(planned(folder, keys, model)) == wanted


def test_a_unit_runs_the_prepared_image_and_no_mod(folder):
    write_mod(folder)
    tag = job(folder, MODDED, GPT_OSS).tag
    unit = stock_version(folder.nodes()["a"].members[0])
    assert tag in unit.text and tag in unit.uses
    assert "run.sh" not in unit.text and "harmony" not in unit.text
    assert not planned(folder, MODDED, GPT_OSS, images=[tag]).steps


def test_an_image_is_prepared_again_only_if_a_mod_could_tell(folder):
    write_mod(folder)
    tag = job(folder, MODDED).tag
    assert job(folder, f"{MODDED}, slots: 9, port: 8001, args: --enforce-eager").tag == tag
    assert job(folder, f"{MODDED}, env: {{A: 1}}").tag != tag
    assert job(folder, MODDED, content="rebuilt").tag != tag
    write_mod(folder, script="false")
    assert job(folder, MODDED).tag != tag


def test_a_mod_gets_the_proxy_and_secrets_outside_its_command(folder, monkeypatch):
    write_mod(folder)
    monkeypatch.setenv("TOKEN", "planted")
    proxy = "http://proxy.invalid:3128"
    asked = job(folder, f"{MODDED}, env: {{T: {{env: TOKEN}}}}", host=f"proxy: '{proxy}'")
    assert (asked.variables["T"], asked.variables["https_proxy"]) == ("planted", proxy)
    assert "planted" not in repr(asked) and proxy not in repr(asked)


def test_mods_run_in_order_and_a_failure_names_its_mod(folder, tmp_path):
    write_mod(folder, "z 'z", 'echo one >"$WORKSPACE_DIR/log"')
    write_mod(folder, "a", 'cat "$WORKSPACE_DIR/log"')
    script = job(folder, f"""{VLLM}, mods: ["mods/z 'z", mods/a]""").script
    script = script.replace("/sparkform/", f"{folder.path}/").replace("/workspace/", f"{tmp_path}/")

    def prepare():
        done = subprocess.run(["sh", "-eac", script], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert prepare() == (0, "one\n")
    write_mod(folder, "a", "exit 3")
    assert prepare() == (1, "sparkform: the mod a failed\n")


@pytest.mark.parametrize(
    ("loading", "status", "said"),
    [("print(name)", 0, "HarmonyGptOss\n"), ("raise OSError", 1, ""), (None, 0, "")],
)
def test_the_images_own_library_fetches_the_vocabulary(folder, tmp_path, loading, status, said):
    names = "class HarmonyEncodingName: HARMONY_GPT_OSS = 'HarmonyGptOss'"
    library = f"{names}\ndef load_harmony_encoding(name): {loading}"
    (tmp_path / "openai_harmony.py").write_text(library if loading else "raise ImportError")
    argv = ["sh", "-eac", job(folder, VLLM, GPT_OSS).script]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, said)


def test_only_a_mod_is_given_the_gpu(folder):
    write_mod(folder)
    assert "--gpus" in job(folder, MODDED).options
    assert "--gpus" not in job(folder, VLLM, GPT_OSS).options


def test_what_nvidias_hooks_leave_of_the_days_driver_is_removed(tmp_path):
    libraries = "usr/lib/aarch64-linux-gnu"
    left = {"etc/ld.so.conf.d/00-compat-123.conf": "/usr/local/cuda/compat"}
    left |= {f"{libraries}/libcuda.so.580.95": "", "usr/bin/nvidia-smi": ""}
    own = {"etc/ld.so.conf.d/cuda.conf": "/usr/local/cuda/lib64", f"{libraries}/libnvinfer.so": "x"}
    for name, text in (left | own).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / libraries / "libcuda.so.1").symlink_to("libcuda.so.580.95")
    script = re.sub(r" /(etc|usr)/", r" \1/", FORGET_DRIVER).replace("ldconfig", "true")
    assert not re.search(r"\s/", script)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    found = (path for path in tmp_path.rglob("*") if not path.is_dir())
    assert {str(path.relative_to(tmp_path)) for path in found} == own.keys()
