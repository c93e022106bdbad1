"""Files in the repositories of the Hugging Face Hub."""

import contextlib
import json
import os
import re
import urllib.parse
from pathlib import Path

from feedline.core.errors import MissingFileError, StorageError
from feedline.core.options import is_switched_on
from feedline.storage.connections import origin_of
from feedline.storage.limits import Limit, limit_of
from feedline.storage.retries import CredentialsError, RequestError
from feedline.storage.urls import hub_repository
from feedline.storage.web import Answer, Web

_LOG_IN = "set HF_TOKEN or run `hf auth login`."
_REFUSALS: dict[str, tuple[type[StorageError], str, str]] = {
    "EntryNotFound": (MissingFileError, "it does not exist", "Check the path."),
    "RevisionNotFound": (MissingFileError, "its revision does not exist", "Check what follows @."),
    # This is no missing file, or a token that is revoked in mid-open would leave shards out.
    "RepoNotFound": (
        CredentialsError,
        "its repository does not exist, or is private",
        f"A data set's URL starts with hf://datasets/. For a private one, {_LOG_IN}",
    ),
    "GatedRepo": (
        CredentialsError,
        "its repository is gated",
        f"Ask for access on its page, and {_LOG_IN}",
    ),
}


class Hub(Web):
    """The client of one revision of one repository."""

    def __init__(self, origin: str) -> None:
        if is_switched_on("HF_HUB_OFFLINE"):
            raise RequestError(StorageError, "HF_HUB_OFFLINE is set", "Unset it.")
        super().__init__((os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"))
        self._kind, self._name, revision = hub_repository(origin)
        self._revision = urllib.parse.quote(revision, safe="")

    def children(self, key: str) -> tuple[list[str], list[str]]:
        """Return the keys of the folders and of the files in a folder."""
        url = f"{self._root}/api/{self._kind}/{self._name}/tree/{self._revision}"
        url += f"/{urllib.parse.quote(key, safe='')}" if key else ""
        folders: list[str] = []
        files: list[str] = []
        seen = set()
        while url not in seen:
            seen.add(url)
            answer = self._follow(url, None)
            if answer.headers["X-Error-Code"] == "EntryNotFound" and len(seen) == 1:
                return [], []
            try:
                for item in json.loads(self._reply(answer).data):
                    (files if item["type"] == "file" else folders).append(item["path"])
            except (ValueError, TypeError, KeyError):
                break
            links = ", ".join(answer.headers.get_all("Link", []))
            if not (link := re.search(r'<([^>]*)>[^,<]*;\s*rel="?next\b', links)):
                return folders, files
            url = urllib.parse.urljoin(answer.url, link[1])
        raise RequestError(StorageError, "the reply is no listing", "Check HF_ENDPOINT.")

    def _url_of(self, key: str) -> str:
        repository = self._name if self._kind == "models" else f"{self._kind}/{self._name}"
        return f"{self._root}/{repository}/resolve/{self._revision}/{urllib.parse.quote(key)}"

    def _authorization(self) -> dict[str, str]:
        token = None if is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") else _token()
        return {"Authorization": f"Bearer {token}"} if token else super()._authorization()

    def _limit(self, url: str) -> Limit:
        """The Hub counts listings apart from requests for files."""
        if not self._is_home(url):
            return super()._limit(url)
        is_listing = url.startswith(f"{self._root}/api/") and "/resolve-cache/" not in url
        _, host, port = origin_of(url)
        return limit_of(f"{host}:{port}", "api" if is_listing else "resolvers")

    def _refusal(self, answer: Answer) -> RequestError:
        if known := _REFUSALS.get(answer.headers.get("X-Error-Code", "")):
            return RequestError(*known)
        if answer.status in (401, 403):  # The Hub has another answer for a missing file.
            return RequestError(CredentialsError, "access is denied", f"For a token, {_LOG_IN}")
        return super()._refusal(answer)


def _token() -> str:
    """Look where huggingface_hub does. The file is read each time, since it may be renewed."""
    get = os.environ.get
    if token := (get("HF_TOKEN") or get("HUGGING_FACE_HUB_TOKEN") or "").strip():
        return token
    home = get("HF_HOME") or f"{get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = Path(os.path.expandvars(get("HF_TOKEN_PATH") or f"{home}/token"))
        return path.expanduser().read_text().strip()
    return ""
