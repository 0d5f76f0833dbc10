"""`tune` beside `tune --full`, which gives every combination every round."""

from harness.results import Result, times
from harness.stage import staged
from rows.tune import converge, tuned

from support.smollm import smollm

ROUNDS = 1


def measure(rounds):
    with staged(1) as rig:
        # The 135M model seldom repeats the text that it is to edit.
        rig.hub.publish("lab/large", {"large-Q8_0.gguf": smollm("1.7B")})
        converge(rig)
        quick, full = (
            tuned(rig, "--prompts", "edit", "--time", "2h", *more) for more in ([], ["--full"])
        )
    gains = {row["label"]: row["gain"] for row in full["candidates"] if row["gain"]}
    pick, best = quick["pick"] or "as declared", max(gains, key=gains.get)
    ratio = gains[pick] / gains[best]
    return [
        Result(
            "The pick of `tune`, as the full sweep rates it",
            f"{gains[pick]:.2f} ({pick})",
            f"its best: {gains[best]:.2f} ({best})",
            f"{ratio:.2f}",
            "at least 0.95",
            ratio >= 0.95,
        ),
        times(
            "The time of `tune`",
            quick["seconds"],
            "the full sweep",
            full["seconds"],
            1 / 3,
            "{:.0f} s",
        ),
    ]
