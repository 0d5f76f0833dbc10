"""Read from an image registry. The controller uses this too."""

import base64
import hashlib
import json
import re
import urllib.error
from dataclasses import field, replace
from urllib.parse import urlencode, urlsplit

from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, Json
from sparkform.agent.web import Source, open_url

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LARGEST_DOCUMENT = 2**23


class Repository(Data):
    registry: str
    name: str
    # USER:PASSWORD
    login: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        host = "registry-1.docker.io" if self.registry == "docker.io" else self.registry
        # Like Docker, which expects no TLS of a registry on the same machine.
        is_plain = urlsplit(f"//{host}").hostname in ("localhost", "127.0.0.1")
        return f"{'http' if is_plain else 'https'}://{host}/v2/{self.name}"

    @property
    def encoded_login(self) -> str | None:
        return self.login and base64.b64encode(self.login.encode()).decode()

    def source(self, path: str) -> Source:
        """A manifest or blob, in the form that downloads take. Its token lasts some minutes."""
        source = Source(
            url=f"{self.url}/{path}",
            label=self.registry,
            headers={"Accept": ", ".join(_MANIFEST_TYPES)},
            proxy=self.proxy,
            # Each request for a part of a blob would count against the registry's limits.
            connections=1,
            advice=dict.fromkeys((401, 403), "check its login under `registries`"),
            scope=f"repository:{self.name}:pull",
            login=self.encoded_login,
        )
        return with_token(source)

    def document(self, kind: str, version: str) -> tuple[str, Json]:
        """The digest and content of one of its `manifests` or JSON `blobs`."""
        with open_url(self.source(f"{kind}/{version}")) as response:
            content = response.read(_LARGEST_DOCUMENT)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if version.startswith("sha256:") and version != digest:
            raise Failure(f"{self.registry} sent something other than {version}")
        return digest, json.loads(content)


def with_token(source: Source) -> Source:
    """Give a registry's source a new token, if it wants one."""
    # NGC points an expired token at another realm, so the first request carries none.
    headers = {name: value for name, value in source.headers.items() if name != "Authorization"}
    try:
        open_url(replace(source, headers=headers)).close()
    except urllib.error.HTTPError as error:
        if error.code != 401:
            raise
        headers |= _answer(source, error.headers.get("WWW-Authenticate", ""))
    return replace(source, headers=headers)


def _answer(source: Source, challenge: str) -> dict[str, str]:
    basic = {"Authorization": f"Basic {source.login}"} if source.login else {}
    if not challenge.lower().startswith("bearer"):
        return basic
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = asked.get("realm", "")
    if urlsplit(realm).scheme not in ("https", urlsplit(source.url).scheme):
        raise Failure(f"{source.label} asks for a login at {realm!r}, which is not HTTPS")
    query = {"service": asked["service"]} if "service" in asked else {}
    url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query | {'scope': source.scope})}"
    with open_url(Source(url, headers=basic, proxy=source.proxy)) as response:
        content = response.read(_LARGEST_DOCUMENT)
    try:
        granted = json.loads(content)
        return {"Authorization": f"Bearer {granted.get('token') or granted['access_token']}"}
    except (ValueError, LookupError, AttributeError):
        raise Failure(f"{source.label} gave no token") from None
