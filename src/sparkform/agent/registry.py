"""Read from an image registry. The controller uses this too."""

import base64
import hashlib
import json
import re
import urllib.error
from dataclasses import field
from urllib.parse import urlencode, urlsplit

from sparkform.agent.download import Source, open_url
from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, Json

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
        # On a second connection, a segment would be asked for after the token had run out.
        source = Source(f"{self.url}/{path}", self.registry, proxy=self.proxy, connections=1)
        source.headers["Accept"] = ", ".join(_MANIFEST_TYPES)
        try:
            open_url(source).close()
        except urllib.error.HTTPError as error:
            if error.code != 401:
                raise
            source.headers |= self._answer(error.headers.get("WWW-Authenticate", ""))
        return source

    def document(self, kind: str, version: str) -> tuple[str, Json]:
        """The digest and content of one of its `manifests` or JSON `blobs`."""
        with open_url(self.source(f"{kind}/{version}")) as response:
            content = response.read(_LARGEST_DOCUMENT)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if version.startswith("sha256:") and version != digest:
            raise Failure(f"{self.registry} sent something other than {version}")
        return digest, json.loads(content)

    def _answer(self, challenge: str) -> dict[str, str]:
        basic = {"Authorization": f"Basic {self.encoded_login}"} if self.login else {}
        if not challenge.lower().startswith("bearer"):
            return basic
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = asked.get("realm", "")
        if urlsplit(realm).scheme not in ("https", urlsplit(self.url).scheme):
            raise Failure(f"{self.registry} asks for a login at {realm!r}, which is not HTTPS")
        query = {"service": asked["service"]} if "service" in asked else {}
        query["scope"] = f"repository:{self.name}:pull"
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
        with open_url(Source(url, headers=basic, proxy=self.proxy)) as response:
            granted = json.loads(response.read(_LARGEST_DOCUMENT))
        return {"Authorization": f"Bearer {granted.get('token') or granted['access_token']}"}
