"""Whatever text is not refused reaches the process unchanged, through real systemd and Docker."""

import random

from pydantic import TypeAdapter

from sparkform.lock.pins import check_file_name
from sparkform.spec.scalars import HostPath
from support.awkward import PIECES
from support.containers import contained, log_in, server_layer, serving_registry
from support.gguf_models import TINY, write_shards
from support.rig import BABBLE, PORT, service

SEED, DRAWS = 1, 40


def of_all_accepted(check, pattern, chance):
    """One name with every piece that `check` lets through."""

    def is_accepted(piece):
        try:
            return check(pattern.format(piece))
        except ValueError:
            return False

    pieces = [piece for piece in PIECES if is_accepted(piece)]
    assert len(pieces) > len(PIECES) / 2
    return pattern.format("".join(chance.sample(pieces, len(pieces))))


def literal(text):
    return {"literal": text} if set(text) & set("$%{") else text


def test_any_argument_variable_path_and_file_name(rig, llama_cpp_build, tmp_path_factory):
    chance, host = random.Random(SEED), rig.host("a")
    as_path = TypeAdapter(HostPath).validate_python
    texts = [*PIECES, *("".join(chance.choices(PIECES, k=6)) for _ in range(DRAWS))]
    storage = of_all_accepted(as_path, "/srv/a{}z", chance)
    own = of_all_accepted(as_path, "/home/nvidia/a{}z.gguf", chance)
    name = of_all_accepted(check_file_name, "a{}z.gguf", chance)
    (model,) = write_shards(rig.folder / "tiny.gguf", TINY, 1)
    rig.hub.publish("lab/tiny", {name: model})
    host.put(own, model.read_bytes())

    # llama-server takes this flag any number of times, with any value.
    args = [word for text in ["", *texts] for word in ("--reasoning-budget-message", text)]
    plain = {f"PLAIN_{number}": text for number, text in enumerate(["", *texts])}
    # A secret loses the line ends that editors and shells add after it.
    private = {f"PRIVATE_{n}": text.rstrip("\r\n") or "a" for n, text in enumerate(texts)}
    rig.env |= private
    env = {n: literal(text) for n, text in plain.items()} | {n: {"env": n} for n in private}
    alias = "".join(PIECES).replace(",", "").strip()
    keys = {"args": list(map(literal, args)), "env": env, "alias": literal(alias)}
    keys |= {"memory": "300 MiB", **BABBLE}
    folder, content = tmp_path_factory.mktemp("registry"), server_layer(llama_cpp_build)
    with serving_registry(rig.lab.gateway, folder, content) as registry:
        log_in(rig, registry, "a")
        services = {
            f"{kind}-{source}": make(model=model, **keys)
            for source, model in (
                ("hub", {"repo": "lab/tiny", "files": [literal(name)]}),
                ("own", {"path": literal(own)}),
            )
            for kind, make in (
                ("native", lambda **keys: service(**keys) | {"memory": "1 GiB"}),
                ("boxed", lambda **keys: contained(registry.image, **keys)),
            )
        }
        for port, entry in enumerate(services.values(), PORT):
            entry["port"] = port
        rig.declare(a={"storage": literal(storage), "services": services})
        rig.apply()

    for label, entry in services.items():
        server = f"$(ss -Hltnp sport = :{entry['port']} | grep -oP 'pid=\\K\\d+')"
        argv, environment = (
            bytes.fromhex(host.run(f"basenc --base16 /proc/{server}/{part}").stdout)
            .decode()
            .split("\0")[:-1]
            for part in ("cmdline", "environ")
        )
        assert argv[-len(args) :] == args
        assert not {f"{n}={value}" for n, value in (plain | private).items()} - set(environment)
        path = argv[argv.index("--model") + 1]
        assert path.rpartition("/")[2] == (name if "hub" in label else own.rpartition("/")[2])
        if label == "native-hub":
            assert path.startswith(f"{storage}/sparkform/models/") and alias in argv
    rig.sparkform("plan")
    rig.sparkform("destroy", "-y", "--models")
    assert host.run("ls -A /srv").stdout.split() == ["apt"]
