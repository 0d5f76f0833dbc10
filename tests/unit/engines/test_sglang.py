"""SGLang's share, key and ports."""

import pytest
import yaml

from sparkform.agent.memory_usage import meminfo
from support.fleets import as_started, command_of, stock_version

KEYS = "engine: sglang, image: sglang, memory: 32 GiB"
MODEL = "google/gemma-4-E4B-it"
GIB = 2**20


def command(folder, keys=KEYS):
    return command_of(folder.service(keys, model=MODEL).nodes()["a"].members[0])


@pytest.mark.parametrize(
    ("available", "fraction"),
    [(128 * GIB, "0.2500"), (64 * GIB, "0.5000"), (1024 * GIB, "0.0312"), (32 * GIB, "0.9500")],
)
def test_its_fraction_is_of_what_is_available(folder, tmp_path, available, fraction):
    argv = as_started(command(folder), tmp_path, available=available)
    assert argv[-2:] == ["--mem-fraction-static", fraction]


def test_alone_it_reads_what_its_host_has(folder, tmp_path):
    fraction = float(as_started(command(folder), tmp_path)[-1])
    assert fraction == pytest.approx(min(2**35 / meminfo()["MemAvailable"], 0.95), rel=0.2)


@pytest.mark.parametrize("key", ["plain", "007", "a:#'\"\\n%s$x", "{x}", "~"])
def test_its_key_stays_text_in_a_private_file(folder, tmp_path, key):
    argv = as_started(command(folder, f"{KEYS}, api_key: {{env: KEY}}"), tmp_path, key)
    config = tmp_path / "key.yaml"
    assert argv[argv.index("--config") + 1] == str(config) and key not in argv
    assert yaml.safe_load(config.read_text()) == {"api-key": key}
    assert config.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("args: --tp 2", "`--tp-size` cannot be set"),
        ("args: --mem-fraction-static=0.9", "`--mem-fraction-static` cannot be set"),
        ("args: --config x.yaml", "cannot count"),
        ("args: --enable-hierarchical-cache", "cannot count"),
        ("task: rerank", "rankings"),
        ("parallel: tensor", "nothing to divide"),
    ],
)
def test_refusals(folder, keys, cause):
    assert cause in folder.service(f"{KEYS}, {keys}", model=MODEL).problem().cause


def test_each_group_has_the_ports_above_its_own(folder):
    service = f"{{{KEYS}, model: {MODEL}, workers: b}}"
    folder.write(
        f"hosts: {{b: , a: {{services: {{one: {service}, two: {service}}}}}}}\n"
        "links: [{hosts: [a, b]}]"
    )
    heads = folder.nodes()["a"].members
    assert [head.second_port for head in heads] == [50052, 50068]
    assert all("--agree" in stock_version(head.on(host)).text for head in heads for host in "ab")


@pytest.mark.parametrize(
    ("args", "release", "is_off"),
    [
        ("[]", "disable_flashinfer_autotune: bool = False", True),
        ("[]", "", False),
        ("--enable-flashinfer-autotune", "disable_flashinfer_autotune: bool = False", False),
    ],
    ids=["by default", "a release with no such flag", "asked for"],
)
def test_it_tunes_its_kernels_only_if_asked(folder, tmp_path, monkeypatch, args, release, is_off):
    (tmp_path / "sglang").mkdir()
    (tmp_path / "sglang/__init__.py").write_text(release)
    started = command(folder, f"{KEYS}, args: {args}")
    monkeypatch.chdir(tmp_path)
    tuning = [word for word in as_started(started, tmp_path) if "autotune" in word]
    assert tuning == (["--disable-flashinfer-autotune"] if is_off else [])


def test_tuning_its_kernels_is_claimed(folder):
    def claim(keys):
        return folder.service(keys, model=MODEL).nodes()["a"].members[0].claim(2**37).total

    assert claim(f"{KEYS}, args: --enable-flashinfer-autotune") - claim(KEYS) == 40 * 10**9
