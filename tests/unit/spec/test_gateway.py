import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from sparkform.fleet.secrets import check_secrets
from sparkform.resources.gateway.host import routes
from sparkform.spec import BadInput
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import parse_duration
from support.fleets import TINY

CHAT = f"services: {{chat: {{model: {TINY}}}}}"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("30m", 1800),
        ("10 Minutes", 600),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("Never", 0),
    ],
)
def test_times(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "0m", "5ms", "-1h", "1 month", ""])
def test_what_is_no_time(text):
    with pytest.raises(Invalid, match="write it like"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("host", "service", "key", "said"),
    [
        ("gateway: {listen: lan}", "", "gateway.listen", "needs keys"),
        ("gateway: {listen: tailscale0, keys: {}}", "", "gateway.listen", "needs keys"),
        ("gateway: {keys: {}}", "", "gateway.keys", "no key is left"),
        ("gateway: {listen: 10.0.0.1}", "", "gateway.listen", "name of an interface"),
        ("gateway: {keys: {env: KEY}}", "start: on-demand", "gateway.keys", "a name for each"),
        ("gateway: {keys: {me: hunter2}}", "", "gateway.keys.me", "must not be written"),
        ("gateway: {keys: {a b: {env: KEY}}}", "", "gateway.keys.a b", "usable name"),
        ("gateway: {}", "port: 4001", "services.chat.port", "ports 4000 and 4001"),
        ("gateway: {}", "alias: modèle", "services.chat.alias", "cannot route"),
        ("gateway: {}", "alias: [a, modèle]", "services.chat.alias", "cannot route"),
        ("gateway: {}", "alias: 'a,b'", "services.chat.alias", "write a list: [a, b]"),
        ("gateway: {}", "alias: []", "services.chat.alias", "or a list of names"),
        ("gateway: {origins: chat.example}", "", "gateway.origins", "not a web origin"),
        ("gateway: {origins: ['https://*.a.b']}", "", "gateway.origins[0]", "no path or wildcard"),
        ("gateway: {max_body: 32 KiB}", "", "gateway.max_body", "from `1 MiB`"),
        ("gateway: {}", "idle: 5m", "services.chat.idle", "only an on-demand"),
        ("", "start: on-demand", "services.chat.start", "its host has none"),
        (
            "gateway: {}",
            "start: On Demand, listen: lan, api_key: none",
            "services.chat.start",
            "LAN",
        ),
    ],
)
def test_mistakes(folder, host, service, key, said):
    problem = folder.service(service, host=host).problem()
    assert problem.place.key == f"hosts.a.{key}" and problem.place.line == 2
    assert said in str(problem) and "hunter2" not in str(problem)


def test_a_group_cannot_be_on_demand(folder):
    keys = f"gateway: {{}}, services: {{chat: {{model: {TINY}, workers: b, start: on-demand}}}}"
    folder.write(f"hosts: {{b: , a: {{{keys}}}}}\nlinks: [{{hosts: [a, b]}}]")
    assert "`workers` cannot be loaded on demand" in folder.problem().cause


@pytest.mark.parametrize(
    ("gateway", "other", "said"),
    [
        ("gateway: {}", f"chat: {{model: {TINY}, slots: 1}}", None),
        ("gateway: {}", "chat: {model: test/encoder-GGUF, task: embed}", "another model on a"),
        ("gateway: {}", f"x: {{model: {TINY}, alias: chat, task: embed}}", "another task on a"),
        (
            "gateway: {}",
            f"chat: {{model: {TINY}}}, x: {{model: {TINY}, alias: chat}}",
            "also called",
        ),
        ("gateway: {}", f"x: {{model: {TINY}, alias: [chat, gpt]}}", None),
        ("gateway: {}", f"x: {{model: {TINY}, alias: [gpt, chat]}}", "both `chat` and `gpt`"),
        ("", "chat: {model: test/encoder-GGUF, task: embed}", None),
    ],
)
def test_an_alias_means_one_thing_among_gateways(folder, gateway, other, said):
    folder.write(
        f"hosts: {{a: {{gateway: {{}}, {CHAT}}}, b: {{services: {{{other}}}, {gateway}}}}}"
    )
    assert [said in problem.cause for problem in folder.problems()] == ([True] if said else [])


@pytest.mark.parametrize(
    ("keys", "origins"),
    [
        ("", ()),
        ("keys: none", ()),
        ("keys: {me: {env: ME}}", ("*",)),
        ("keys: {me: {env: ME}}, origins: none", ()),
        ("origins: any", ("*",)),
        ("origins: ['HTTPS://A.b:443/', 'app://c.d']", ("https://a.b", "app://c.d")),
    ],
)
def test_pages_may_call_it_where_it_has_keys_or_lists_them(folder, keys, origins):
    assert folder.host(f"gateway: {{{keys}}}").load().gateways["a"].allowed_origins == origins


def test_a_groups_keys_merge_and_one_can_be_revoked(folder):
    shared = "gateway: {listen: LAN, keys: {a: {env: A}, b: {env: B}}}"
    folder.write(
        "hosts: {a: {gateway: {keys: {a: {file: a}, b: null}}}, b: {gateway: {keys: None}}}",
        all=shared,
    )
    a, b = (host.gateway for host in folder.load().hosts.values())
    assert (a.listen, {n: str(key) for n, key in a.named_keys.items()}) == ("lan", {"a": "a"})
    assert b.named_keys == {}


def key_text(encryption):
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption).decode()


@pytest.mark.parametrize(
    ("certificate", "key", "said"),
    [
        ("{pair}", "{pair}", None),
        ("\ufeff{windows}", "\ufeff{windows}", None),
        ("{pair}", "", None),
        ("text", "{pair}", "holds no certificate"),
        ("{pair}", "text", "holds no private key"),
        ("{pair}", key_text(pem.NoEncryption()), "is not the key of"),
        ("{pair}", key_text(pem.BestAvailableEncryption(b"x")), "has a passphrase"),
    ],
    ids=range(7),
)
def test_a_certificate_is_tried_before_any_connection(folder, root, certificate, key, said):
    routes.GATEWAY.mkdir(parents=True)
    routes.MakeIdentity().run()
    texts = {"pair": (pair := routes.IDENTITY.read_text()), "windows": pair.replace("\n", "\r\n")}
    for name, text in (("certificate", certificate), ("key", key)):
        (folder.path / name).write_text(text.format(**texts), newline="")
    fleet = folder.host("gateway: {tls: {certificate: certificate, key: {file: key}}}").load()
    if said is None:
        assert check_secrets(fleet) is None
    else:
        with pytest.raises(BadInput, match=said):
            check_secrets(fleet)
