"""Any other OpenAI-compatible server, from its `command`."""

from collections.abc import Iterator

from sparkform.engines.containers import launch
from sparkform.engines.containers.engine import ContainerEngine
from sparkform.engines.containers.launch import CACHE, KEY_FILE, Command, Launch
from sparkform.spec import Service
from sparkform.spec.problems import Invalid


class AnyServer(ContainerEngine):
    keys = frozenset({"command", "draft", "image", "mods"})

    def check(self, service: Service) -> Iterator[Invalid]:
        yield from super().check(service)
        yield from launch.unnamed_draft(service, "`{draft}` to `command`")
        text = " ".join((*service.command, *service.args))
        if not service.command:
            fix = "add `command:` with the program and its flags, using {model}, {host} and {port}"
            yield Invalid("nothing says how to start the server", fix)
        elif "{host}" not in text:
            cause = f"nothing tells the server to listen on {service.bind_address}"
            yield Invalid(cause, "pass it {host}, such as `--host {host}`", at=("command",))
        if service.key and "{api_key_file}" not in text and service.key not in service.env.values():
            fix = (
                "pass {api_key_file} in `command`, or put the same secret in a variable under `env`"
            )
            yield Invalid("nothing gives this key to the server", fix, at=("api_key",))
        elif not service.key and "{api_key_file}" in text:
            yield Invalid("`{api_key_file}` stands for no key", "add `api_key`", at=("command",))

    def command(self, service: Service, given: Launch) -> Command:
        values = {"host": service.bind_address, "port": service.port, "api_key_file": KEY_FILE}
        argv = launch.filled((*service.command, *service.args), {**values, **given.paths})
        return Command(argv, {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": CACHE})


ENGINE = AnyServer()
