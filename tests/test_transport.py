"""What the wire can do to a response, and whether its attempt then counts as billed."""

import gzip
import json
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from planyard.home import Home
from planyard.provider.send import Provider
from planyard.provider.stream import Stream
from planyard.settings import Settings
from planyard.simulator.wire import events_of

REQUEST = {"model": "claude-sonnet-5-5", "max_tokens": 1, "messages": [{"role": "user", "content": "é" * 200_000}]}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": REQUEST["model"],
    "content": [{"type": "text", "text": "Twenty letters of it" * 500}],
    "stop_reason": "end_turn",
    "stop_sequence": None,
    "stop_details": None,
    "usage": {"input_tokens": 3, "output_tokens": 5},
}
EVENTS = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events_of(MESSAGE, REQUEST["model"])]
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close\r\n"


def chunked(pieces, headers=b""):
    return HEAD + headers + b"\r\n" + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


WHOLE = chunked([*EVENTS, b""])


class Server(ThreadingHTTPServer):
    request_queue_size = 200


@pytest.fixture
def stack(monkeypatch):
    for scheme in ("http", "https", "all", "no"):
        for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper()):
            monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Writes what `answer(handler)` returns, as it is, and hangs up. Returns its address and the requests."""

    def start(answer, tls=None):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                requests.append((self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))))
                if response := answer(self):
                    self.wfile.write(response)

        server = stack.enter_context(Server(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", requests

    return start


@pytest.fixture
def sender(stack, tmp_path):
    def connect(url):
        settings = Settings(home=Home(tmp_path), anthropic_base_url=url, anthropic_api_key="k")
        provider = stack.enter_context(Provider(settings))
        return lambda: provider.send(Stream(REQUEST, []))

    return connect


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(handler.connection.detach())
    return b""


@pytest.mark.parametrize("answer", [lambda _: b"", reset, lambda _: b"not HTTP\r\n\r\n", lambda _: WHOLE[:5000]])
def test_a_server_that_had_the_request_may_have_billed_it_and_gets_it_only_once(serve, sender, answer):
    url, requests = serve(answer)
    failure = sender(url)().failure
    assert (failure.code, failure.maybe_billed, len(requests)) == ("broken_stream", True, 1)


@pytest.mark.parametrize(
    "response",
    [WHOLE, chunked(EVENTS[:-1]), chunked([gzip.compress(b"".join(EVENTS)), b""], b"content-encoding: gzip\r\n")],
    ids=["whole", "cut just after its usage", "compressed"],
)
def test_a_response_whose_usage_arrived_is_kept(serve, sender, response):
    url, requests = serve(lambda _: response)
    send = sender(url)
    # A hang-up races with the bytes before it.
    for _ in range(20):
        result = send()
        assert (result.failure, result.message["usage"]) == (None, MESSAGE["usage"])
        assert result.message["content"] == MESSAGE["content"]
    assert requests[0] == ("/v1/messages?beta=true", {**REQUEST, "stream": True})


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_certificate_is_checked_before_anything_is_sent(serve, sender, monkeypatch, tmp_path, is_trusted):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    url, requests = serve(lambda _: WHOLE, tls)
    failure = sender(url)().failure
    if is_trusted:
        assert (failure, len(requests)) == (None, 1)
    else:
        assert (failure.code, failure.maybe_billed, requests) == ("unreachable", False, [])


def test_a_proxy_from_the_environment_is_used(serve, sender, monkeypatch, closed_port):
    proxy, requests = serve(lambda _: WHOLE)
    monkeypatch.setenv("HTTP_PROXY", proxy)
    assert sender(f"http://127.0.0.1:{closed_port}")().failure is None
    assert requests[0][0] == f"http://127.0.0.1:{closed_port}/v1/messages?beta=true"


def test_a_proxy_that_will_not_tunnel_costs_nothing(serve, sender, monkeypatch, closed_port):
    monkeypatch.setenv("HTTPS_PROXY", serve(lambda _: WHOLE)[0])
    failure = sender(f"https://127.0.0.1:{closed_port}")().failure
    assert (failure.code, failure.maybe_billed) == ("unreachable", False)


def test_the_key_does_not_follow_a_redirect(serve, sender):
    elsewhere, requests = serve(lambda _: WHOLE)
    url, _ = serve(lambda _: f"HTTP/1.1 307 Moved\r\nlocation: {elsewhere}\r\ncontent-length: 0\r\n\r\n".encode())
    assert (sender(url)().failure.code, requests) == ("provider_rejected", [])


def test_no_connection_pool_caps_the_turns_in_flight(serve, sender):
    everyone = threading.Barrier(120, timeout=30)
    send = sender(serve(lambda _: (everyone.wait(), WHOLE)[1])[0])
    with ThreadPoolExecutor(everyone.parties) as threads:
        results = list(threads.map(lambda _: send(), range(everyone.parties)))
    assert {result.failure for result in results} == {None}
