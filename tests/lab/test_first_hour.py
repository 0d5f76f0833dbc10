"""sparkform as a newcomer meets it: installed elsewhere, with an empty folder."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

from sparkform.lab import OWNER_PASSWORD
from support.nvidia import make_spark
from support.pages import deploy_examples
from support.rig import MODEL, ROOT, is_untouched

A, B, C = "spark-a", "spark-b", "spark-c"


def run(*argv, **options):
    done = subprocess.run(
        argv, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    print(done.stdout)
    assert done.returncode == 0
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    for name in ("src", "roles"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=skipped)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = "git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *command)
    return f"git+file://{folder}"


def install(source, folder, env):
    """Borrows the installed dependencies. A folder named in a .pth brings no editable install."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = folder / "bin/python", "-m", "pip", "install", "--ignore-installed", "--no-index"
    run(*pip, "--no-deps", "--no-build-isolation", "--no-cache-dir", source, env=env)
    assert (packages / "sparkform/roles/converge.py").is_file()
    return folder / "bin"


def test_it_installs_from_a_git_url(tmp_path):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    programs = install(git_url(tmp_path / "source"), tmp_path / "venv", env)
    assert "sparkform" in run(programs / "sparkform", "--version", env=env)


def test_once_installed_init_and_pyinfra_converge_a_host(rig, llama_cpp_build):
    env = {k: v for k, v in rig.env.items() if k != "PYTHONPATH"} | {"HF_ENDPOINT": rig.hub.url}
    programs = install(wheel(rig.folder / "source"), rig.folder / "venv", env)
    host, fleet = rig.host("a"), rig.folder / "new"
    fleet.mkdir()
    options = {"cwd": fleet, "env": env, "stdin": subprocess.DEVNULL}
    sources = f"--model={MODEL}", f"--llama-cpp={llama_cpp_build}", "--listen=lan"
    run(programs / "sparkform", "init", A, "-F", rig.lab.ssh_config, *sources, **options)
    assert is_untouched(host)
    pyinfra = programs / "python", "-m", "pyinfra"
    *_, curl = run(*pyinfra, "-y", "inventory.py", "deploy.py", **options).splitlines()
    assert "choices" in run("sh", "-c", curl, cwd=fleet, env=env | {"no_proxy": "*"})
    run("git", "init", cwd=fleet)
    assert "gateway-key" not in run("git", "status", "--short", "--untracked-files", cwd=fleet)
    assert (fleet / "secrets/gateway-key").stat().st_mode & 0o77 == 0

    _, key, _, line = run(programs / "sparkform", "key", "bob", **options).split("\n\n")
    inventory = fleet / "inventories/default.yaml"
    inventory.write_text(re.sub(r"( +)owner: .*\n", rf"\g<0>\1{line}", inventory.read_text()))
    assert "key bob added" in run(programs / "sparkform", "apply", "-y", **options)
    connect = programs / "sparkform", "connect", "openai"
    program = subprocess.check_output(connect, text=True, **options)
    # This model never ends an answer by itself.
    program = program.replace("messages=messages", "messages=messages, max_tokens=4")
    bobs = env | {"no_proxy": "*", "SPARKFORM_KEY": key}
    assert "Paris" in run(sys.executable, "-c", program, env=bobs)

    for example in deploy_examples():
        Path(fleet, "own.py").write_text(example.text)
        mode = "-y" if example.page == "library.md" else "--dry"
        run(*pyinfra, mode, "inventory.py", "own.py", **options)
    assert "chat is on port 30000" in host.run("tree --version && cat /etc/motd").stdout


def test_init_tells_sparks_from_others_and_follows_their_cables(rig):
    a, b, c = map(rig.host, "abc")
    make_spark(a)
    for near, far in ((A, B), (B, C), (C, A)):
        rig.lab.cable((near, 0), (far, 1))
    (rig.folder / "deploy.py").write_text("mine")
    config = f"--ssh-config={rig.lab.ssh_config}"
    output = rig.sparkform("init", A, f"nvidia@{b.address}:22", C, config)
    assert "spark-a: a Spark with DGX OS 7.6.0" in output and "SERIAL" not in output
    assert (rig.folder / "deploy.py").read_text() == "mine"
    fleet = yaml.safe_load((rig.folder / "inventories/default.yaml").read_text())
    assert [link["ports"] for link in fleet["links"]] == [{A: 0, B: 1}, {A: 1, C: 0}, {B: 0, C: 1}]
    assert [host.get("accelerator") for host in fleet["hosts"].values()] == [None, "cpu", "cpu"]
    assert fleet["hosts"][A]["memory"].keys() == {"total"}
    assert all(map(is_untouched, (a, b, c)))

    c.power_off()
    assert "Nothing was written" in rig.sparkform("init", A, C, config, "--folder=x", status=1)
    assert not (rig.folder / "x").exists()


def test_init_asks_about_a_new_host_key_and_for_a_sudo_password(rig):
    a, b = map(rig.host, "ab")
    rig.lab.cable((A, 0), (B, 1))
    config = rig.folder / "ssh_config"
    own = f"UserKnownHostsFile {rig.folder}/known\nStrictHostKeyChecking ask\n"
    config.write_text(f"{own}Include {rig.lab.ssh_config}\n")
    argv = "sparkform", "init", A, f"owner@{B}", f"--ssh-config={config}"
    assert "is not known yet" in rig.run(*argv, status=1)

    near, far = pty.openpty()
    child = subprocess.Popen(
        ["setsid", "--ctty", "--wait", sys.executable, "-m", *argv],
        **dict.fromkeys(("stdin", "stdout", "stderr"), far),
        cwd=rig.folder,
        env=rig.env,
    )
    rig.children.append(child)
    os.close(far)
    with os.fdopen(near, "r+b", 0) as terminal:
        for host in (a, b):
            fingerprint = host.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key").stdout.split()[1]
            assert fingerprint in shown_until(terminal, "[fingerprint])?")
            terminal.write(b"yes\n")
        shown_until(terminal, "sudo password:")
        terminal.write(f"{OWNER_PASSWORD}\n".encode())
        output = shown_until(terminal, "sparkform apply\r\n")
        assert child.wait(60) == 0
    assert "link: port 0 of spark-a, port 1 of spark-b" in output and OWNER_PASSWORD not in output


def shown_until(terminal, text):
    shown = ""
    while text not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += terminal.read(4096).decode()
    return shown


@pytest.mark.usefixtures("llama_cpp_build")
def test_the_demo_that_init_suggests_runs_in_an_empty_folder(tmp_path):
    output = run(sys.executable, "-m", "sparkform", "lab", "demo", cwd=tmp_path)
    assert output.count("Paris") == 3 and "unloading coder: writer needs its memory" in output
    assert not any(tmp_path.iterdir())
