import pytest

from sparkform.spec import Ssh
from sparkform.ssh.diagnosis import explain, needs_a_person
from sparkform.ssh.route import Route

UNVERIFIED = "Host key verification failed.\n"


@pytest.fixture
def route(tmp_path):
    def route(config=""):
        (tmp_path / "config").write_text(f"{config}\nIdentityFile {tmp_path}/absent\n")
        return Route("spark", Ssh.model_validate({"user": "me", "config": f"{tmp_path}/config"}))

    return route


@pytest.mark.parametrize(
    ("said", "advice", "is_for_a_person"),
    [
        ("me@spark: Permission denied (publickey).", "`ssh-copy-id me@spark`", True),
        ("you@jump: Permission denied (publickey).", "`ssh-copy-id you@jump`", True),
        ("me@spark: Permission denied (publickey,password).", "only in a terminal", True),
        (f"No ED25519 host key is known for spark and\n{UNVERIFIED}", "-l me spark`", True),
        (UNVERIFIED, "on the way to it", True),
        ("ssh: connect to host jump port 22: No route to host", "unreachable: ssh: connect", False),
        ("Staff only\nReceived disconnect from x: Too many\nBye", "unreachable: Received", False),
        ("This account is currently not available.\n", "unreachable: This account", False),
        ("", "the login did not end", False),
    ],
)
def test_a_failure_has_a_cause_and_a_fix(route, said, advice, is_for_a_person):
    assert advice in explain(route(), said)
    assert needs_a_person(said) == is_for_a_person


@pytest.mark.parametrize(
    ("config", "policy"),
    [
        ("", "ask"),
        ("Host other\nStrictHostKeyChecking no\nHost *", "ask"),
        ("Host spark\nStrictHostKeyChecking yes", "yes"),
        ("StrictHostKeyChecking no", "accept-new"),
    ],
)
def test_a_new_host_key_is_asked_about_unless_the_config_says_otherwise(route, config, policy):
    assert route(config).policy == policy
