"""Downloads that resume. A file gets its final name only when it is complete."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.machine import durable, locking
from hopstream.storage.machine.runtime import MIB, Runtime

if TYPE_CHECKING:
    import requests

log = logging.getLogger("hopstream")

FORMAT = 1
TIMEOUT_SECONDS = 30.0
# The pauses between attempts that bring nothing new. Any progress starts the series again.
PAUSE_SECONDS = (0.1, 1.0, 2.0, 4.0, 8.0)
# Added once this many bytes have arrived, so that a large transfer survives a longer outage.
LONGER_PAUSE_SECONDS = (15.0, 30.0)
LONGER_PAUSE_FROM_BYTES = 64 * MIB
RETRIED_STATUSES = (408, 425, 429, 500, 502, 503, 504)

Result = TypeVar("Result")


class DownloadError(HopstreamError):
    """The server could not be reached, or stopped sending. What has arrived is kept."""


class _Interrupted(Exception):
    """A failure that is worth retrying."""


def partial_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.download")


def bytes_fetched(target: Path) -> int:
    try:
        return partial_path(target).stat().st_size
    except FileNotFoundError:
        return 0


def download(url: str, target: Path, runtime: Runtime, check: Callable[[Path], object] | None = None) -> None:
    """Fetch `url` unless `target` exists. What `check` refuses with an InputError is thrown away."""
    if target.exists():
        return
    durable.make_folder(target.parent)
    with locking.in_turn(target.with_name(f".{target.name}.lock"), f"downloading {target}"):
        if target.exists():  # the command that was waited for has fetched it
            return
        transfer = _Transfer(url, target, runtime)
        log.info("Downloading %s to %s", url, target)
        _with_retries(url, transfer.attempt, lambda: bytes_fetched(target))
        try:
            if check:
                check(transfer.partial)
        except InputError:
            transfer.discard()
            raise
        if not target.exists():  # the user may have put a copy there meanwhile
            transfer.partial.rename(target)
            durable.sync_folder(target.parent)
        transfer.discard()


class _Transfer:
    """A partial download, and a JSON record of the remote file that it came from."""

    def __init__(self, url: str, target: Path, runtime: Runtime) -> None:
        self.url = url
        self.target = target
        self.runtime = runtime
        self.partial = partial_path(target)
        self.record = self.partial.with_name(f"{self.partial.name}.json")

    def discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.record.unlink(missing_ok=True)

    def attempt(self) -> None:
        # Asking for the last byte again makes the range valid even when nothing is missing.
        start = max(0, bytes_fetched(self.target) - 1) if self.record.exists() else 0
        with _request(self.url, f"{start}-" if start else None) as response:
            length = _whole_length(response)
            version = response.headers.get("ETag") or response.headers.get("Last-Modified")
            remote = {"format": FORMAT, "url": self.url, "length": length, "version": version}
            if start and (response.status_code == 416 or not self._continues(remote)):
                self.discard()
                raise _Interrupted("the file on the server is not the one that was begun")
            start = _first_byte(response)
            with self.partial.open("r+b" if start else "wb") as file:
                durable.write_json(self.record, remote)
                file.seek(start)
                with self.runtime.progress(f"download {self.target.name}", length or 0, "B") as advance:
                    advance(skipped=start)
                    # read1 returns what has arrived, so a broken connection loses none of it.
                    while piece := response.raw.read1(MIB):
                        file.write(piece)
                        file.flush()
                        advance(len(piece))
                os.fsync(file.fileno())
                if length is not None and file.tell() != length:
                    raise _Interrupted(f"it sent {file.tell():,} of {length:,} bytes")

    def _continues(self, remote: dict[str, object]) -> bool:
        begun = durable.read_json(self.record)
        # Mirrors give one file different ETags, so after a change of mirror only the length is compared.
        same_version = begun["url"] != self.url or begun["version"] == remote["version"]
        return same_version and begun["length"] == remote["length"]


def remote_length(url: str) -> int | None:
    """The bytes of a file on a server, or None if the server does not say."""

    def attempt() -> int | None:
        # Signed addresses often allow nothing but GET.
        with suppress(InputError), _request(url, None, "HEAD") as response:
            if length := _whole_length(response):
                return length
        with _request(url, "0-0") as response:
            return _whole_length(response)

    return _with_retries(url, attempt, lambda: 0)


def _request(url: str, span: str | None, method: str = "GET") -> "requests.Response":
    import requests

    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={span}"} if span else {})
    try:
        response = requests.request(method, url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    except ValueError:
        raise InputError(
            f"{url} is not an http:// or https:// address. Correct source.url; for files that you "
            "already have, set source.root instead."
        ) from None
    if response.ok or (span and response.status_code == 416):
        return response
    response.close()
    status = f"HTTP {response.status_code} {response.reason}"
    if response.status_code in RETRIED_STATUSES:
        raise _Interrupted(status)
    raise InputError(f"{url} answered {status}. Set source.url to a mirror, or put the file in source.root.")


def _whole_length(response: "requests.Response") -> int | None:
    header = "Content-Length" if response.status_code == 200 else "Content-Range"
    length = response.headers.get(header, "").rpartition("/")[2]
    return int(length) if length.isdecimal() else None


def _first_byte(response: "requests.Response") -> int:
    if response.status_code != 206:
        return 0
    return int(response.headers["Content-Range"].removeprefix("bytes ").partition("-")[0])


def _with_retries(url: str, attempt: Callable[[], Result], reached: Callable[[], int]) -> Result:
    import requests
    import urllib3

    failures, furthest = 0, reached()
    while True:
        try:
            return attempt()
        except (_Interrupted, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = _root_cause(error)
        if reached() > furthest:
            failures, furthest = 0, reached()
        pauses = PAUSE_SECONDS + (LONGER_PAUSE_SECONDS if furthest >= LONGER_PAUSE_FROM_BYTES else ())
        if failures == len(pauses):
            raise DownloadError(
                f"Could not download {url}: {cause}. Run again to carry on from byte {reached():,}, set "
                "source.url to a mirror, or put the file in source.root."
            )
        log.warning("%s: %s; trying again.", url, cause)
        time.sleep(pauses[failures])
        failures += 1


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error)
