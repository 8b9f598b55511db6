"""A server on loopback that stands where Slack, PagerDuty or a webhook would, and keeps what it is sent."""

import json
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from sla_triggers.cli.stack import LOOPBACK


class Receiver:
    def __init__(self):
        self.requests = []
        #: By path, a function of a request that returns its status, its headers and its body, or None to accept it.
        self.answers = defaultdict(lambda: lambda request: None)
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = SimpleNamespace(at=time.time(), path=self.path, headers=self.headers, body=body)
                refusal = receiver.answers[self.path](request)
                request.is_accepted = refusal is None
                receiver.requests.append(request)
                status, headers, reply = refusal or (200, {}, {"ok": True, "dedup_key": body.get("dedup_key")})
                content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(content),
                    **headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 100

        self._server = Server((LOOPBACK, 0), Handler)
        self.port = self._server.server_port
        self.url = f"http://{LOOPBACK}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def accepted(self, path):
        return [request.body for request in self.requests if request.path == path and request.is_accepted]
