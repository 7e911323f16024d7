"""Lists an agent's artifacts, and downloads them into one folder and nowhere else."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import trio

from bridge.cloud.api import Api, own_errors
from bridge.cloud.objects import count_at, items_of, malformed, text_at
from bridge.model.content import JsonObject, present
from bridge.model.endpoint import is_loopback
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.limits import MIB

_PREFIX = "artifacts/"
_MAX_FILE_BYTES = 4096 * MIB
_MAX_REDIRECTS = 3
# A backslash and a colon are a separator and a drive on Windows.
_UNSAFE = re.compile(r"[\x00-\x1f\\]" if os.name != "nt" else r"[\x00-\x1f\\:]")


async def list_artifacts(api: Api, agent: str) -> list[JsonObject]:
    return [
        present(path=path, size=count_at(row, "sizeBytes"), updated_at=text_at(row, "updatedAt"))
        for row in items_of(await api.call("GET", f"/v1/agents/{agent}/artifacts"))
        if (path := text_at(row, "path"))
    ]


@contextmanager
def _storing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"Cannot write {str(place)[:300]!r}: {error.strerror or 'not a valid path'}."
        raise failed(Code.STORAGE_ERROR, problem) from None


def destination(folder: Path, path: str, *, overwrite: bool) -> Path:
    """Raises FailureError unless the artifact may be written there. It blocks."""
    parts = path.removeprefix(_PREFIX).split("/")
    outside = failed(Code.INVALID_REQUEST, f"path: {path[:200]!r} would leave the folder.")
    if _UNSAFE.search(path) or any(not part.strip(". ") for part in parts):
        raise outside
    file = folder.joinpath(*parts)
    with _storing(file):
        # A link inside the folder could lead out of it.
        if not Path(os.path.realpath(file.parent)).is_relative_to(os.path.realpath(folder)):
            raise outside
        if os.path.lexists(file) and not overwrite:
            problem = f"{str(file)[:300]!r} exists. Choose another folder, or overwrite."
            raise failed(Code.INVALID_REQUEST, problem)
    return file


def _vetted(api: Api, link: str | None) -> str:
    import httpx2

    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(link or "")
        local = is_loopback(api.settings.cloud_endpoint.host) and is_loopback(url.host)
        if url.host and (url.scheme == "https" or (url.scheme == "http" and local)):
            return str(url)
    raise malformed("https link to the artifact")


async def _fetch(api: Api, link: str | None, file: BinaryIO) -> int:
    for _ in range(1 + _MAX_REDIRECTS):
        url, size = _vetted(api, link), 0
        # The link is its own credential. Neither the key nor --header goes with it.
        async with api.web.stream("GET", url, timeout=api.settings.cloud_timeout) as response:
            if response.next_request:
                link = str(response.next_request.url)
                continue
            if (status := response.status_code) != 200:
                code = Code.UNAVAILABLE if status in (502, 503, 504) else Code.UPSTREAM_ERROR
                problem = f"The storage host answered HTTP {status}. Try again."
                raise FailureError(Failure(code, problem, http_status=status))
            async for chunk in response.aiter_raw():
                if (size := size + len(chunk)) > _MAX_FILE_BYTES:
                    problem = f"The artifact is larger than {_MAX_FILE_BYTES // MIB} MiB."
                    raise failed(Code.LIMIT_EXCEEDED, problem)
                await trio.to_thread.run_sync(file.write, chunk)
            return size
    raise malformed("link that ends its redirects")


async def download(api: Api, agent: str, path: str, file: Path) -> int:
    """The size. A failure or a cancel leaves no part of the file."""
    answer = await api.call("GET", f"/v1/agents/{agent}/artifacts/download", path=path)
    partial = file.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with _storing(file), own_errors("the storage host"):
            await trio.Path(file.parent).mkdir(parents=True, exist_ok=True)
            with await trio.to_thread.run_sync(lambda: partial.open("xb")) as opened:
                size = await _fetch(api, text_at(answer, "url"), opened)
            await trio.Path(partial).replace(file)
    finally:
        with suppress(OSError):
            partial.unlink()
    return size
