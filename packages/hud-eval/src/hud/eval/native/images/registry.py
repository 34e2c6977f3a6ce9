"""Pulling an image from a registry, with the logins that the `docker` command has."""

import json
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import requests
from docker import auth
from docker.credentials.errors import StoreError
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from hud.eval.containers.errors import EngineError, ImageNotFoundError
from hud.eval.containers.images.progress import brief_progress
from hud.eval.native.images.image import Source
from hud.eval.native.images.manifests import small, source_of
from hud.protocol.address import is_on_this_machine

_NAME = re.compile(
    r"(?:(?P<host>localhost(?::\d+)?|[\w.-]+(?:\.[\w-]+(?::\d+)?|:\d+))/)?(?P<path>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_HUB = "docker.io"
_ACCEPTED = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
]
_SECONDS = 60
_CHUNK_BYTES = 1024**2


@dataclass(frozen=True)
class Reference:
    """An image's name in its parts. `version` is its digest, or else its tag."""

    host: str
    path: str
    version: str

    @classmethod
    def parse(cls, name: str) -> Self:
        if not (parts := _NAME.fullmatch(name)):
            raise ImageNotFoundError(f"{name!r} is not the name of an image")
        host, path = parts["host"] or _HUB, parts["path"]
        path = f"library/{path}" if host == _HUB and "/" not in path else path
        return cls(host, path, parts["digest"] or parts["tag"] or "latest")

    @property
    def is_local(self) -> bool:
        """Whether its registry is on this machine, and so may do without TLS."""
        return is_on_this_machine(f"//{self.host}")


class Registry:
    """One repository. Its methods block. Downloads go to `scratch`, and end early once `stop` is set."""

    def __init__(self, name: str, scratch: Path, stop: threading.Event) -> None:
        self._reference, self._scratch, self._stop = Reference.parse(name), scratch, stop
        self._progress = brief_progress(f"Pulling {name}")
        host = "registry-1.docker.io" if self._reference.host == _HUB else self._reference.host
        self._base = f"https://{host}/v2/{self._reference.path}"
        self._session, self._login = requests.Session(), {"Accept": ", ".join(_ACCEPTED)}
        # A kept connection would outlast the session for as long as an error referred to its reply.
        self._session.headers["Connection"] = "close"
        if self._reference.is_local:
            self._session.proxies = {"no_proxy": host}
        else:
            retry = Retry(3, backoff_factor=1, status_forcelist=[500, 502, 503, 504], raise_on_status=False)
            self._session.mount("https://", HTTPAdapter(max_retries=retry))

    def close(self) -> None:
        self._session.close()

    def source(self) -> Source:
        version = self._reference.version
        with self._fetch("manifests", version) as file:
            return source_of(json.loads(small(file, version if ":" in version else None)), self._fetch)

    @contextmanager
    def _fetch(self, kind: str, version: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            try:
                with self._get(f"/{kind}/{version}") as reply:
                    for chunk in reply.iter_content(_CHUNK_BYTES):
                        if self._stop.is_set():
                            raise EngineError("the pull was stopped")
                        file.write(chunk)
                        self._progress(f"{file.tell() / 1e6:.0f} MB of {version[:19]}")
            except requests.RequestException as error:
                raise EngineError(f"the registry {self._reference.host} can't be reached: {error}") from None
            file.seek(0)
            yield file

    def _get(self, path: str) -> requests.Response:
        try:
            reply = self._ask(path)
        except requests.exceptions.SSLError:
            if not self._reference.is_local:
                raise
            self._base = self._base.replace("https:", "http:", 1)
            reply = self._ask(path)
        if reply.status_code == 401:
            reply.close()
            self._log_in(reply.headers.get("WWW-Authenticate", ""))
            reply = self._ask(path)
        if not reply.ok:
            reply.close()
            kind = ImageNotFoundError if reply.status_code in (401, 403, 404) else EngineError
            raise kind(f"the registry {self._reference.host} answered {reply.status_code} {reply.reason}")
        return reply

    def _ask(self, path: str) -> requests.Response:
        # `requests` drops the login when it is sent on to another host.
        options = {"headers": self._login, "proxies": self._session.proxies}
        return self._session.get(self._base + path, stream=True, timeout=_SECONDS, **options)  # type: ignore[arg-type]

    def _log_in(self, challenge: str) -> None:
        account = {}
        with suppress(DockerException, StoreError):  # A public image needs none.
            found = auth.load_config().resolve_authconfig(self._reference.host) or {}
            account = {key.lower(): value for key, value in found.items()}
        basic = (account["username"], account["password"]) if account.get("password") else None
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            self._session.auth = basic
            return
        query = {"service": fields.get("service"), "scope": f"repository:{self._reference.path}:pull"}
        reply = self._session.get(fields["realm"], params=query, auth=basic, timeout=_SECONDS)
        if reply.ok:
            granted = reply.json()
            self._login["Authorization"] = f"Bearer {granted.get('token') or granted['access_token']}"
