"""A file server on loopback that can fail in the ways real ones do."""

import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Site:
    """`faults` is used up, one for each GET: "drop" or "stall" halfway, an HTTP status, or None."""

    files: dict[str, bytes]
    faults: list = field(default_factory=list)
    ranges: bool = True
    head: bool = True
    url: str = ""
    starts: list[int] = field(default_factory=list)  # the first byte that each GET asked for
    closing: threading.Event = field(default_factory=threading.Event)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        if self.server.site.head:
            self.send_headers(0, None)
        else:
            self.send_error(403)

    def do_GET(self):
        site = self.server.site
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        site.starts.append(int(first))
        fault = site.faults.pop(0) if site.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        body = self.send_headers(int(first), int(last) + 1 if last else None)
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == "stall":
            site.closing.wait()

    def send_headers(self, start, stop):
        site = self.server.site
        whole = site.files.get(self.path.lstrip("/"))
        if whole is None or start >= len(whole):
            self.send_error(404 if whole is None else 416)
            return b""
        partial = site.ranges and "Range" in self.headers
        body = whole[start:stop] if partial else whole
        self.send_response(206 if partial else 200)
        if partial:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{zlib.crc32(whole)}"')
        self.end_headers()
        return body


@contextmanager
def serving(files, tls=None, **behaviour):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.site = site = Site(files, url=url, **behaviour)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.closing.set()
            server.shutdown()
