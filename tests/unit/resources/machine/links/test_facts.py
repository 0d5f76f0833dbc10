from pathlib import Path

import pytest

from sparkform.resources.machine.links.facts import PORTS, claims_in, parse_rejection
from support.network import profile_file, profile_text

NAME = PORTS[0][0]
SAVED, STATIC = profile_file(NAME), 'addresses:\n      - "10.1.0.1/24"'
OFF = 'connection.autoconnect: "false"'


@pytest.mark.parametrize(
    ("file", "text", "leased", "is_claim"),
    [
        (SAVED, profile_text(NAME), [], False),
        (SAVED, profile_text(NAME, passthrough=OFF), [], False),
        (
            SAVED,
            profile_text(NAME, "nameservers:\n        addresses:\n        - 10.0.0.1"),
            [],
            False,
        ),
        (SAVED, profile_text(NAME, STATIC, OFF), [], False),
        (SAVED, profile_text(NAME, STATIC), [], True),
        (SAVED, profile_text(NAME), [NAME], True),
        (SAVED, profile_text(NAME, passthrough='connection.master: "bond0"'), [], True),
        pytest.param(SAVED, f"network:\n  ethernets:\n    {NAME}: {{}}", [], True, id="it merges"),
        ("/etc/netplan/40-cx7.yaml", profile_text(NAME), [], True),
        ("/etc/netplan/40-cx7.yaml", f"# {NAME}:", [], False),
    ],
)
def test_a_saved_profile_claims_only_a_port_that_it_uses(file, text, leased, is_claim):
    assert claims_in({Path(file): text}, leased) == ({NAME: file} if is_claim else {})


def test_a_rejection_names_the_file_and_quotes_none_of_it():
    cause = f"{SAVED}:6:63: Error in network definition: unknown wifi band '6GHz'"
    said = (
        f"\n** (generate:7): WARNING **: Permissions for /x.yaml\n{cause}\n  password: hunter22\n"
    )
    assert vars(parse_rejection(said)) == {"cause": cause, "file": SAVED}
