"""An HTTP server that records what is posted to it, and answers as the test says."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Posted(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | None
    at: float


class Sink:
    """`status` None never answers. It may be a function of the request's body."""

    def __init__(self, status=204, tls=None):
        self.status, self.reply_headers, self.posts = status, {}, []
        self.reply = b""
        self._closed, sink = threading.Event(), self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), sink.status
                status = status(body) if callable(status) else status
                headers = {name.lower(): value for name, value in self.headers.items()}
                sink.posts.append(Posted(self.path, headers, body, status, time.monotonic()))
                if status is None:
                    sink._closed.wait()
                    return
                self.send_response(status)
                for name, value in (
                    sink.reply_headers | {"Content-Length": len(sink.reply)}
                ).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(sink.reply)

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 128
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    @property
    def accepted(self):
        return [post for post in self.posts if post.status in (200, 204)]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
