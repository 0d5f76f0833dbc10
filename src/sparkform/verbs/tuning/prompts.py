"""What `tune` asks: its own prompts of three kinds, or an owner's from a file."""

import re
from pathlib import Path

from sparkform.spec import BadInput
from sparkform.spec.problems import Place

MOST_BYTES = 2**20
_CODE = (
    "Write a Python function that merges overlapping intervals, with a docstring and type hints.",
    "Write a Bash script that deletes log files older than 30 days, and prints what it deleted.",
    "Write a Python class for a least-recently-used cache, with get and put methods.",
    "Write an SQL query for each customer's three largest orders, and the tables that it needs.",
    "Write a JavaScript function that retries a failing fetch with a growing delay.",
    "Write a C function that reverses a linked list in place, and a main that tests it.",
    "Write a Python function that reads a CSV file and gives the mean of each numeric column.",
    "Write a Go HTTP handler that counts its requests and answers with JSON.",
    "Write a Rust function that counts the words in a text, with a unit test.",
)
_PROSE = (
    "Write a story about a lighthouse keeper who gets an unexpected letter.",
    "Explain at length, for a curious child, why the seasons change.",
    "Write an essay on whether cities should close their centres to cars.",
    "Describe a night market in a harbour town, with all five senses.",
    "Write a long letter to a friend who is thinking of changing careers.",
    "Tell the history of the printing press, and of what it changed.",
    "Write a review of an imaginary restaurant on top of a mountain.",
    "Write a speech for the opening of a village library.",
    "Explain how bread rises, and what a beginner usually gets wrong.",
)
_TEXTS = (
    "The commitee met on Tuesday to discuss the new bridge over the river. Several residents said "
    "that the old crossing was to narrow for buses, and that children had no safe way to walk to "
    "school. The engineer explained that work could begin in the spring if the council agreed to "
    "the budget. A second meeting will be held next month, when the final drawings are ready and "
    "the cost of the steel is known.",
    "Thank you for your order, wich left our warehouse this morning. The parcel holds two desk "
    "lamps, a box of spare bulbs and the printed manual that you asked for. If anything arrives "
    "damaged, please send us a photograph within fourteen days, and we will replace it at no cost "
    "to you. Our office is closed on public holidays, so a reply may take a little longer then "
    "usual at the end of the year.",
    "Bees find flowers by colour and by scent, and they remember the best places for many days. "
    "When a worker returns to the hive, she dances on the comb to show the others which way to "
    "fly. The angle of the dance gives the direction of the food, and it's length gives the "
    "distance. In cold weather the colony stays inside and keeps warm by shivering, living on the "
    "honey that it stored during the sumer.",
    "To reset the router, hold the small button on the back for ten seconds, untill the light "
    "begins to blink. Wait two minutes while it starts again, and then connect to the network "
    "whose name is printed on the label. Open a browser, enter the address from the same label, "
    "and choose a new password. Keep that password in a safe place, because you will need it "
    "whenever you ad a new device.",
    "Our team finished the move to the new database last week, two days ahead of the plan. Most "
    "pages now load in half the time, and the nightly backup no longer slows the shop down. We "
    "found three reports that still read from the old server, and they will be rewriten before "
    "the end of the month. After that the old server can be switched off, which will save a good "
    "deal of money every yeer.",
)
_EDITS = (
    "Correct the spelling of this text. Change nothing else, and give the whole text back.",
    "Proofread this paragraph, and repeat it in full with the mistakes fixed.",
)
KINDS = {
    "code": list(_CODE),
    "edit": [f"{order}\n\n{text}" for order in _EDITS for text in _TEXTS],
    "prose": list(_PROSE),
}


def prompts_named(word: str | None) -> list[list[str]]:
    """Give a list for each kind that `word` names. A file's are all of one kind."""
    kinds = [
        kind.strip().lower().removesuffix("ing") for kind in (word or ",".join(KINDS)).split(",")
    ]
    if not word or set(kinds) <= KINDS.keys():
        return [KINDS[kind] for kind in dict.fromkeys(kinds)]
    place, fix = Place(word), "give code, edit or prose; or a text file with `---` between prompts"
    try:
        with Path(word).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise BadInput.at(place, f"passes the limit of {MOST_BYTES} bytes", "remove some")
        text = "\n".join(content.decode("utf-8-sig").splitlines())
    except OSError as error:
        raise BadInput.at(place, f"cannot be read: {error.strerror}", fix) from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise BadInput.at(place, "is not UTF-8 text", "save it as UTF-8")
    if not (prompts := [one.strip() for one in re.split(r"(?m)^---+\s*$", text) if one.strip()]):
        raise BadInput.at(place, "holds no prompt", fix)
    return [prompts]
