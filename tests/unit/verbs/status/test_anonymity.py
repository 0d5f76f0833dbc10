import pytest

from sparkform.verbs.status.anonymity import Anonymiser
from sparkform.verbs.status.host import hiding, rewritten


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("attic, ATTIC and attic-2", "<host-1>, <host-1> and <host-2>"),
        ("/home/quill/quill_tune.gguf", "/home/<user-1>/<user-1>_tune.gguf"),
        ("nvidia@attic ran nvidia-smi", "<user-1>@<host-1> ran nvidia-smi"),
        ("from 10.1.2.3:22 to 10.1.2.30.", "from <address-1>:22 to <address-2>."),
        ("[fd00::1]:80 fe80::a:b%eth0", "[<address-1>]:80 <address-2>%eth0"),
        ("::ffff:10.1.2.3", "::ffff:<address-1>"),
        ("link 02:42:ac:11:00:02 up", "link <mac-1> up"),
        ("by a.b@example.org", "by <mail-1>"),
        ("https://me:pw@hub.example/x", "https://<secret>@<host-1>/x"),
        ("https://hub.example/x printer.local", "https://<host-1>/x <host-2>"),
        ("Bearer abc hf_abcdefghij", "Bearer <secret> <secret>"),
    ],
)
def test_whatever_names_a_person_or_a_machine_is_replaced(text, safe):
    assert Anonymiser(["attic", "attic-2", "10.1.2.3"], ["quill", "nvidia", "root"])(text) == safe


@pytest.mark.parametrize(
    "text",
    [
        "http://127.0.0.1:30000 0.0.0.0 [::1] https://huggingface.co/a http://gateway:4000",
        "driver 580.178.04 at 11:52:00, std::vector, static, /usr/local/cuda-13.0, root",
    ],
)
def test_the_rest_stays(text):
    assert Anonymiser(["attic", "@local"], ["root"])(text) == text


def test_secrets_go_from_every_text_and_by_the_line():
    hide = hiding(["a.c", "a.c-longer", "first\nsecond\n", ""])
    found = rewritten({"a.c": ["abc a.c-longer", 1, None, "only second"]}, hide)
    assert found == {"<secret>": ["abc <secret>", 1, None, "only <secret>"]}
