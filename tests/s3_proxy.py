"""A loopback HTTP proxy in front of an object store, which adds latency, faults or TLS. The benchmarks use it too."""

import os
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

_PIECE_BYTES = 1 << 18


class Request(NamedTuple):
    method: str
    target: str
    headers: dict  # by lower-case name


def _read_head(stream):
    """The first line's words, the headers, and the bytes that they came in."""
    lines = []
    while (line := stream.readline()) != b"\r\n":
        if not line:
            raise ConnectionResetError
        lines.append(line)
    fields = (line.decode("latin-1").partition(":") for line in lines[1:])
    headers = {name.lower(): value.strip() for name, _, value in fields}
    return lines[0].decode("latin-1").split(), headers, b"".join(lines) + b"\r\n"


def _read_body(stream, headers):
    """As it was sent, with the framing of any chunks."""
    if "chunked" not in headers.get("transfer-encoding", ""):
        return stream.read(int(headers.get("content-length", 0)))
    pieces = []
    while size := int((line := stream.readline()).partition(b";")[0], 16):
        pieces += [line, stream.read(size + 2)]
    pieces.append(line)
    while pieces[-1] not in (b"\r\n", b""):
        pieces.append(stream.readline())
    return b"".join(pieces)


class Exchange:
    """One request and its answer. A fault is a function of it."""

    def __init__(self, client, server, answers, request, sent, closing):
        self.client, self.request, self.closing = client, request, closing
        self._server, self._answers, self.sent = server, answers, sent

    def _ask(self):
        self._server.sendall(self.sent)
        while (answer := _read_head(self._answers))[0][1] == "100":
            pass
        return answer[1:]

    def ask_server(self):
        """The head and the body of the real answer."""
        headers, head = self._ask()
        return head, b"" if self.request.method == "HEAD" else _read_body(self._answers, headers)

    def relay(self, pipe):
        headers, head = self._ask()
        left = int(headers.get("content-length", 0))
        if self.request.method == "HEAD":
            return self.client.sendall(head)
        if not left or isinstance(self.client, ssl.SSLSocket):
            return self.client.sendall(head + _read_body(self._answers, headers))
        # The body stays in the kernel, so that a benchmark's proxy takes little of the cores.
        buffered = self._answers.read(len(self._answers.peek()))
        self.client.sendall(head + buffered)
        left -= len(buffered)
        while left:
            if not (held := os.splice(self._server.fileno(), pipe[1], min(left, _PIECE_BYTES))):
                raise ConnectionResetError
            left -= held
            while held:
                held -= os.splice(pipe[0], self.client.fileno(), held)


def error(status, code, headers=None, details=""):
    """The fault of answering as S3 does when it refuses a request."""
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>Injected</Message>{details}</Error>".encode()
    fields = "".join(f"{name}: {value}\r\n" for name, value in {"Content-Length": len(body), **(headers or {})}.items())
    head = f"HTTP/1.1 {status} Injected\r\n{fields}\r\n".encode()
    return lambda exchange: exchange.client.sendall(head if exchange.request.method == "HEAD" else head + body)


slow_down = error(503, "SlowDown")


def short_body(exchange):
    head, body = exchange.ask_server()
    exchange.client.sendall(head + body[: len(body) // 2])
    raise ConnectionAbortedError


def reset(exchange):
    exchange.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise ConnectionAbortedError


def hang(exchange):
    exchange.closing.wait()
    raise ConnectionAbortedError


class Proxy:
    """`latency` is in seconds, for each request. With `tls_folder` it speaks HTTPS, and writes its CA there."""

    def __init__(self, server_url, latency=0.0, tls_folder=None):
        self.latency, self.requests, self.connections, self.most_in_flight = latency, [], 0, 0
        self._server_port = urlsplit(server_url).port
        self._faults, self._in_flight = [], 0
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._tls = self.ca_bundle = None
        if tls_folder:
            import trustme

            authority, self._tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(self._tls)
            self.ca_bundle = os.path.join(tls_folder, "ca.pem")
            authority.cert_pem.write_to_path(self.ca_bundle)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"{'https' if tls_folder else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def inject(self, fault, times=1, when=lambda request: True):
        """The next `times` requests that `when` accepts meet the fault. It may be math.inf."""
        with self._lock:
            self._faults.append([fault, times, when])

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        pipe = os.pipe()
        with suppress(OSError), client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with (
                self._tls.wrap_socket(client, server_side=True) if self._tls else client as client,
                client.makefile("rb") as requests,
                socket.create_connection(("127.0.0.1", self._server_port)) as server,
                server.makefile("rb") as answers,
            ):
                while True:
                    words, headers, head = _read_head(requests)
                    if headers.get("expect") == "100-continue":
                        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                    request, sent = Request(*words[:2], headers), head + _read_body(requests, headers)
                    self._answer(Exchange(client, server, answers, request, sent, self._closing), pipe)
        for end in pipe:
            os.close(end)

    def _answer(self, exchange, pipe):
        with self._lock:
            self.requests.append(exchange.request)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            due = next((rule for rule in self._faults if rule[1] and rule[2](exchange.request)), None)
            if due:
                due[1] -= 1
        time.sleep(self.latency)
        with self._lock:
            self._in_flight -= 1
        due[0](exchange) if due else exchange.relay(pipe)
