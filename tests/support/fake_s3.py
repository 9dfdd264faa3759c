"""An S3 bucket on loopback, with the path-style object operations of the S3 REST API."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_body(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"0"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_body(200)

    def do_DELETE(self):
        self.server.objects.pop(self.path, None)
        self.send_body(204)

    def do_GET(self):
        url = urlsplit(self.path)
        if "prefix" in (query := dict(parse_qsl(url.query))):
            keys = [path.removeprefix(f"{url.path}/") for path in self.server.objects]
            items = "".join(f"<Contents><Key>{key}</Key></Contents>" for key in keys if key.startswith(query["prefix"]))
            self.send_body(200, f"<ListBucketResult>{items}</ListBucketResult>".encode())
        elif self.path in self.server.objects:
            self.send_body(200, self.server.objects[self.path])
        else:
            self.send_body(404, b"<Error><Code>NoSuchKey</Code></Error>")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def run_fake_s3():
    """Yield the objects by path, and the environment variables that point boto3 at the server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test") | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        try:
            yield server.objects, environment
        finally:
            server.shutdown()
