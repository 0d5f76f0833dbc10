"""The parts of the lab that need no host: its refusals, its subnets and its cache."""

import io
import tarfile
from types import SimpleNamespace

import pytest

from sparkform.lab import Lab, LabError
from sparkform.lab.cache import cache_folder, cached
from sparkform.lab.llama_cpp import repack
from sparkform.lab.network import free_subnet
from sparkform.lab.requirements import require_disk, require_packages


@pytest.mark.parametrize("name", ["", "../up", "two words", "-x", "x" * 49])
def test_a_bad_name_is_refused(name):
    with pytest.raises(LabError, match="cannot name a lab"):
        Lab.up(name)


@pytest.mark.parametrize("hosts", [0, 27])
def test_a_bad_size_is_refused(hosts):
    with pytest.raises(LabError, match="1 to 26 hosts"):
        Lab.up(hosts=hosts)


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(LabError, match="runs darwin"):
        Lab.up()


def test_an_ordinary_user_is_refused(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(LabError, match="sudo"):
        Lab.up()


def test_missing_programs_name_their_packages(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LabError, match=r"systemd-nspawn.*apt-get install .*systemd-container"):
        require_packages()


def test_too_little_disk_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=7 * 2**30))
    require_disk(2, tmp_path)
    with pytest.raises(LabError, match=r"needs 8 GiB of free disk, and .* has 7\.0"):
        require_disk(4, tmp_path)


@pytest.mark.parametrize(
    ("routes", "subnet"),
    [
        (["default", "0.0.0.0/1", "192.168.1.0/24"], "10.213.0.0/24"),
        (["10.213.0.0/24", "10.213.1.7"], "10.213.2.0/24"),
        (["10.0.0.0/8"], "198.18.0.0/24"),
    ],
)
def test_the_subnet_avoids_the_machines_routes(routes, subnet):
    assert str(free_subnet(routes)) == subnet


def test_no_free_subnet_is_explained():
    with pytest.raises(LabError, match="VPN"):
        free_subnet(["10.0.0.0/8", "198.18.0.0/15"])


def test_a_cache_entry_is_whole_or_absent(monkeypatch, tmp_path):
    def fail(path):
        path.write_text("half")
        raise LabError("cut short")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(LabError, match="cut short"):
        cached("entry", fail)
    assert list(cache_folder().iterdir()) == []
    entry = cached("entry", lambda path: path.write_text("whole"))
    assert cached("entry", fail).read_text() == "whole"
    assert list(cache_folder().iterdir()) == [entry]


def test_the_archive_holds_only_what_a_build_needs_and_never_varies(tmp_path):
    paths = ["CMakeLists.txt", "vendor/llama.cpp/docs/build.md", "vendor/llama.cpp/src/llama.cpp"]
    for time in (1, 2):
        with tarfile.open(tmp_path / "sdist.tar.gz", "w:gz") as sdist:
            for path in paths:
                entry = tarfile.TarInfo(f"llama_cpp_python-0.3.36/{path}")
                entry.mtime = entry.uid = time
                sdist.addfile(entry, io.BytesIO())
        repack(tmp_path / "sdist.tar.gz", tmp_path / f"{time}.tar.gz")
    assert (tmp_path / "1.tar.gz").read_bytes() == (tmp_path / "2.tar.gz").read_bytes()
    with tarfile.open(tmp_path / "1.tar.gz") as archive:
        assert archive.getnames() == ["llama.cpp/src/llama.cpp"]
