"""Ask the host's Docker about images."""

import hashlib
import json
import socket
from typing import Any

from sparkform.agent.system import Failure, Json

_SOCKET = "/run/docker.sock"


def ask_docker(path: str) -> Any:
    """GET from its API; None for what it lacks. Its client and http.client are slow to start."""
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(60)
            daemon.connect(_SOCKET)
            daemon.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            heading, _, body = daemon.makefile("rb").read().partition(b"\r\n\r\n")
    except OSError as error:
        raise Failure("Docker does not answer", str(error)) from None
    if (status := heading[9:12]) not in (b"200", b"404"):
        raise Failure("Docker does not answer", body.decode(errors="replace"))
    return json.loads(body) if status == b"200" else None


def inspect_image(name: str) -> Any:
    return ask_docker(f"/images/{name}/json")


def inspect_container(unit: str) -> Any:
    return ask_docker(f"/containers/{container_name(unit)}/json")


def container_name(unit: str) -> str:
    return unit.removesuffix(".service")


def image_id(name: str) -> str | None:
    return str(image["Id"]) if (image := inspect_image(name)) else None


def images_by_name() -> dict[str, Json]:
    return {tag: image for image in ask_docker("/images/json") for tag in image["RepoTags"] or ()}


def save_options(docker: Json, image: Json) -> list[str]:
    """`docker` is from /version. Its containerd store saves an index of builds that it lacks."""
    can_choose = tuple(map(int, docker["ApiVersion"].split("."))) >= (1, 48)
    return [f"--platform={image['Os']}/{image['Architecture']}"] if can_choose else []


def fingerprint(image: Json) -> str:
    """Hash what an image runs. Its id would not do: that differs between Docker's image stores."""
    settings = image.get("Config") or {}
    content = image["RootFS"]["Layers"], settings.get("Env") or [], settings.get("WorkingDir") or ""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
