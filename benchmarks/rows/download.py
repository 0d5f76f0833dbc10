"""A download from a Hub that throttles each connection, beside `hf download`."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from harness.results import times, within
from harness.stage import scratch, write_noise
from harness.timing import interleave, peak_megabytes, timed

from support.hub import Hub

ROUNDS = 3
SIZE = 400 * 10**6
RATE = 25 * 10**6
# What a host's job does for each file, without the lab around it.
FETCH = """
import json, pathlib, sys
from sparkform.agent.download import File, download
from sparkform.agent.web import Source
for file in json.loads(sys.argv[1]):
    download(Source(file.pop("url")), File(**file), pathlib.Path("out", file["name"]), int)
"""


def measure(rounds):
    # `hf download` gives each file one connection, and takes eight files at once.
    return [*_compare(rounds, "one file", 1), *_compare(rounds, "8 shards", 8)]


def _compare(rounds, what, count):
    with Hub() as hub, scratch() as folder:
        paths = [write_noise(folder / f"{n}.gguf", SIZE // count, n) for n in range(count)]
        commit = hub.publish("lab/noise", {path.name: path for path in paths})
        url = f"{hub.url}/lab/noise/resolve/{commit}"
        files = [
            {"name": name, "size": blob.size, "digest": blob.etag, "url": f"{url}/{name}"}
            for name, blob in hub.commits["lab/noise"][commit].items()
        ]
        hub.rate = RATE
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": folder / "out/hf", "HF_HUB_DISABLE_XET": "1"}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        options = {"cwd": folder, "env": {"PATH": os.defpath} | settings}

        def afresh(*argv, measure=lambda *argv, **options: timed(*argv, **options).seconds):
            found = measure(*argv, **options)
            if sum(path.stat().st_size for path in folder.glob("out/*.gguf")) != SIZE:
                raise RuntimeError(f"{argv[0]} did not bring every file")
            shutil.rmtree(folder / "out")
            return found

        ours = partial(afresh, sys.executable, "-c", FETCH, json.dumps(files))
        hf = Path(sys.executable).with_name("hf"), "download", "lab/noise", "--local-dir", "out"
        seconds = interleave(rounds, ours=ours, hf=partial(afresh, *hf))
        memory = ours(measure=peak_megabytes)
    work = f"Download of {SIZE / 1e6:.0f} MB in {what}"
    return [
        times(work, seconds["ours"], "`hf download`", seconds["hf"], 1),
        within("Its peak memory", memory, 200, "{:.0f} MB"),
    ]
