"""A team's later turns with default keys, beside llama-server's defaults and Ollama."""

import json
import subprocess
from pathlib import Path
from statistics import median

from harness.results import times
from harness.stage import python, staged

from sparkform.lab import chat_model
from sparkform.lab.cache import cached
from support.crowd import CONVERGE
from support.rig import MODEL, MODEL_FILE, PORT, REPO, argv_of, until

ROUNDS = 1
# People, and the tokens of each one's first request.
TEAMS = (6, 1200), (3, 2500)
PORTS = {"sparkform": PORT, "llama-server's defaults": 8080, "Ollama": 11434}
CLIENT = Path(__file__).parents[1] / "harness/team_client.py"


def measure(rounds):
    with staged(1) as rig:
        host = rig.host("a")
        rig.hub.publish(REPO, {MODEL_FILE: chat_model()})
        rig.serve(chat={"model": MODEL})
        python(rig, *CONVERGE)
        _start_rivals(rig, host)
        host.put("/opt/client.py", CLIENT.read_text())

        def converse(**order):
            done = host.run("python3 /opt/client.py", input=json.dumps(order), timeout=3600)
            print(f"  {order}: {done.stdout.strip()} {done.stderr[:200]}")
            return json.loads(done.stdout)

        results = []
        for people, tokens in TEAMS:
            found = {name: [] for name in PORTS}
            for number in range(rounds):
                for name in list(PORTS)[:: -1 if number % 2 else 1]:
                    order = {"people": people, "tokens": tokens, "seed": f"{tokens} {number}"}
                    found[name].append(converse(port=PORTS[name], **order))
            for way in ("in turns", "at once"):
                rivals = {name: median(one[way] for one in found[name]) for name in PORTS}
                ours, work = rivals.pop("sparkform"), f"A later turn, {people} of {tokens}, {way}"
                results += [times(work, ours, *rival, most=1) for rival in rivals.items()]
    return results


def _start_rivals(rig, host):
    def install(folder):
        create = "micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder
        subprocess.run([*create, "ollama=0.24.0=cpu*"], check=True)

    program, *_ = argv = argv_of(host)
    model = argv[argv.index("--model") + 1]
    host.run(f"systemd-run --unit=defaults {program} --model {model}; mkdir /opt/ollama")
    rig.copy_in(host, cached("ollama-0.24.0", install), "/opt/ollama")
    # With its own context of 4,096 it would cut a conversation short without a word.
    settings = "-E HOME=/root -E OLLAMA_CONTEXT_LENGTH=8192 -E OLLAMA_KEEP_ALIVE=-1"
    host.run(f"systemd-run --unit=ollama {settings} /opt/ollama/bin/ollama serve")
    for path in ("8080/health", "11434"):
        until(lambda path=path: not host.run(f"curl -sf 127.0.0.1:{path}", check=False).returncode)
    host.put("/root/Modelfile", f"FROM {model}\n")
    host.run("HOME=/root /opt/ollama/bin/ollama create chat -f /root/Modelfile")
