"""What docs/ci.md promises."""

import re
import shutil
import subprocess

import pytest

from sparkform.lab.cache import cached
from support.pages import ROOT


def test_a_locked_check_needs_no_network_and_no_secret(folder, catalogue, sparkform, monkeypatch):
    folder.service("listen: lan, api_key: {env: UNSET_KEY}")
    assert sparkform("lock")[0] == 0
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it made a connection"))
    assert sparkform("check", "--locked")[0] == 0


@pytest.mark.skipif(not shutil.which("micromamba"), reason="actionlint comes through micromamba")
def test_the_workflows_are_clean_under_actionlint(tmp_path):
    def make(folder):
        create = "micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge", "-p", folder
        subprocess.run([*create, "actionlint"], check=True)

    shutil.copy(ROOT / ".github/workflows/ci.yml", tmp_path)
    manual = (ROOT / "docs/ci.md").read_text()
    for name, text in re.findall(r"# \.github/workflows/(\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).write_text(text)
    workflows = list(tmp_path.glob("*.yml"))
    assert len(workflows) == 3
    subprocess.run([cached("actionlint", make) / "bin/actionlint", *workflows], check=True)


def test_make_touches_no_unit_and_no_emulator_of_the_machine():
    targets = re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text())
    dry = ["make", "--dry-run", "--always-make", *targets]
    commands = subprocess.run(dry, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "apt-unpack" in commands
    assert not re.search(r"/systemd/|systemctl|binfmt|qemu|apt-install.*haproxy", commands)
