"""Hosts with many small services, models and images, and what an idle run over them costs."""

import re
from contextlib import contextmanager

from support.gguf_models import TINY, write_shards
from support.registry import PASSWORD, USER, RealRegistry, layer
from support.rig import BABBLE, PORT, service

CONVERGE = "pyinfra", "-y", "inventory.py", "deploy.py"


@contextmanager
def trusted_registry(rig):
    """Hosts trust it once they have been through `trust`."""
    (folder := rig.folder / "registry").mkdir()
    registry = RealRegistry(rig.lab.gateway, folder)
    registry.start()
    rig.env |= {"SSL_CERT_FILE": str(registry.certificate), "REGISTRY_KEY": PASSWORD}
    login = {"user": USER, "password": {"env": "REGISTRY_KEY"}}
    rig.defaults["registries"] = {registry.name: login}
    try:
        yield registry
    finally:
        registry.stop()


def trust(host, registry):
    host.run("cat >>/etc/ssl/certs/ca-certificates.crt", input=registry.certificate.read_text())


def tiny_model(rig, number):
    """Publish a model that no other number gives, and return its name."""
    model = TINY.but({"context_length": 4096 + number})
    (path,) = write_shards(rig.folder / f"tiny-{number}.gguf", model, 1)
    rig.hub.publish(f"lab/tiny-{number}", {path.name: path})
    return f"lab/tiny-{number}"


def tiny_service(rig, number=0, **keys):
    return service(model=tiny_model(rig, number), **BABBLE, **keys)


def crowd(rig, registry, services, images):
    """A host's keys. Each service has a model of its own."""
    for number in range(images):
        registry.publish(f"lab/image-{number}:1", [layer({"number": b"%d" % number})])
    return {
        "images": [f"{registry.name}/lab/image-{number}:1" for number in range(images)],
        "services": {
            f"tiny-{number}": tiny_service(rig, number, port=PORT + number)
            for number in range(services)
        },
    }


def changes_nothing(output):
    """By the verdicts of `apply`, or else by pyinfra's table of results."""
    if verdicts := re.findall(r"^spark-\w: (.+)", output, re.MULTILINE):
        return set(verdicts) == {"no changes"}
    return bool(re.search(r"Grand total +(\d+) +- +- +\1\b", output))


def commands_of_an_idle_run(rig, host):
    """As the host counts them: every command goes through sudo, which logs each session."""

    def sessions():
        log = host.run("journalctl --sync; journalctl --identifier=sudo --output=cat").stdout
        return log.count("session opened")

    before = sessions()
    output = rig.run(*CONVERGE, "-vvv")
    sent = len(re.findall(rf"^\s*\[{host.name}\] >>> ", output, re.MULTILINE))
    assert changes_nothing(output) and sent == sessions() - before > 0
    return sent


def requests_so_far(rig, registry):
    return len(rig.hub.requests) + (registry.folder / "access.log").read_text().count("HTTP/")
