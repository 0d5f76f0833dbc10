"""What `tune` prints, on prompts that it has not seen, beside the playbook's flags."""

import json
import os
from functools import partial
from itertools import cycle

import yaml
from harness.results import Result
from harness.stage import python, staged
from harness.timing import interleave

from support.crowd import CONVERGE
from support.rig import PORT, argv_of, post, until
from support.smollm import smollm

ROUNDS = 5
PLAYBOOK_PORT, TOKENS = 8080, 128
# The playbook's 8 threads are for a Spark's 20 cores, and would only slow a smaller machine.
PLAYBOOK = f"--n-gpu-layers 99 --ctx-size 8192 --threads {min(len(os.sched_getaffinity(0)), 8)}"
FIX = "Fix the typing mistakes in the passage below, and answer with the corrected passage.\n\n"
PASSAGES = (
    "The ferry leaves the harbour at seven each morning and reaches the island an hour later. In "
    "winter it often carrys nothing but the post and a few crates of milk. The captain has made "
    "the crossing for thirty years, and he says that he can tell the wether from the colour of "
    "the water. Visitors who miss the last boat can sleep in the rooms above the bakery.",
    "Preheat the oven, and grease a deep tin with a little butter. Beat the eggs with the sugar "
    "until the mixture is pale, then fold in the flour and the grated carrots. Pour it into the "
    "tin and bake for fourty minutes, or until a knife comes out clean. Let the cake cool on a "
    "rack before you spread the icing, or it will melt and run down the sides.",
    "The museum will be closed on Monday while the roof of the east wing is repared. Tickets "
    "that were bought for that day can be used at any time before the end of June. School groups "
    "should call the front desk to choose a new date. The garden and the cafe will stay open as "
    "usual, and the entrence on Mill Street will be free for everyone.",
    "A glacier moves because ice bends slowly under its own weight. Snow that falls near the top "
    "is pressed into ice over many years, and creeps downhill by a few metres each summer. On "
    "its way it grinds the rock beneth it into fine powder, which gives mountain lakes their "
    "milky colour. Most glaciers now lose more ice at the foot than they gain at the top.",
    "I am writing to ask wether the flat on the second floor is still available. My partner and "
    "I both work at the hospital, and we would like to move in at the start of next month. We "
    "have no pets, and our present landlord will gladly give a refrence. Please let me know when "
    "it would suit you to show us the rooms.",
)
TOPICS = "a journey by night train", "why we sleep", "an old orchard", "learning to swim", "maps"
CASES = {
    "edit": ([FIX + passage for passage in PASSAGES], 1.5),
    "prose": ([f"Write three paragraphs about {topic}." for topic in TOPICS], 0.98),
}


def measure(rounds):
    with staged(1) as rig:
        host, results = rig.host("a"), []
        rig.hub.publish("lab/large", {"large-Q8_0.gguf": smollm("1.7B")})
        for kind, (prompts, least) in CASES.items():
            converge(rig)
            found = tuned(rig, "--prompts", kind)
            converge(rig, **yaml.safe_load(found["yaml"] or "{}"))
            program, *_ = argv = argv_of(host)
            place = f"--model {argv[argv.index('--model') + 1]} --port {PLAYBOOK_PORT}"
            host.run(f"systemd-run --collect --unit=playbook {program} {place} {PLAYBOOK}")
            health = f"curl -sf 127.0.0.1:{PLAYBOOK_PORT}/health"
            until(lambda health=health: not host.run(health, check=False).returncode)
            ports = {"tuned": PORT, "playbook": PLAYBOOK_PORT}
            speeds = interleave(
                rounds, **{n: partial(speed, host, p, cycle(prompts)) for n, p in ports.items()}
            )
            host.run("systemctl stop playbook")
            ratio, work = speeds["tuned"] / speeds["playbook"], f"Generation, tuned for {kind}"
            ours = f"{speeds['tuned']:.1f} tokens/s ({found['pick'] or 'no change'})"
            theirs = f"the playbook: {speeds['playbook']:.1f} tokens/s"
            results.append(
                Result(work, ours, theirs, f"{ratio:.2f}", f"at least {least}", ratio >= least)
            )
    return results


def converge(rig, **keys):
    memory = {"total": "16 GiB", "reserve": "1 GiB"}
    chat = {"model": "lab/large", "context": 8192} | keys
    rig.declare(a={"memory": memory, "services": {"chat": chat}})
    python(rig, *CONVERGE)


def tuned(rig, *options):
    done = python(rig, "sparkform", "tune", "chat", "-y", "--json", *options)
    found = json.loads(done.output[done.output.index('{\n  "candidates"') :])
    for row in found["candidates"]:
        print({key: round(v, 2) if isinstance(v, float) else v for key, v in row.items() if v})
    return found | {"seconds": done.seconds}


def speed(host, port, prompts):
    body = {"messages": [{"role": "user", "content": next(prompts)}]}
    body |= {"max_tokens": TOKENS, "temperature": 0}
    status, reply = post(host, "/v1/chat/completions", body, port, seconds=300)
    assert status == 200, reply
    print(port, {key: round(value, 1) for key, value in reply["timings"].items()})
    return reply["timings"]["predicted_per_second"]
