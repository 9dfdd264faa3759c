"""An OpenID Connect provider on loopback, which authenticates the user that `claims` describes."""

import base64
import hashlib
import json
import runpy
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

CLIENT_ID, CLIENT_SECRET = "pertinent", "a client secret of thirty-two bytes"
_SIGNING_KEY = jwt.PyJWK({"kty": "oct", "k": base64.urlsafe_b64encode(CLIENT_SECRET.encode()).decode()})


class _RequestHandler(BaseHTTPRequestHandler):
    def send_json(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path.endswith("/authorization"):
            provider.authorization_query = query = dict(parse_qsl(url.query))
            callback_query = urlencode({"code": "granted", "state": query["state"]})
            self.send_json({}, 302, Location=f"{query['redirect_uri']}?{callback_query}")
        elif url.path.endswith("/userinfo"):
            self.send_json(provider.get_userinfo())
        else:
            urls = {f"{name}_endpoint": f"{provider.url}/{name}" for name in ("authorization", "token", "userinfo")}
            self.send_json(urls | {"issuer": provider.url, "jwks_uri": f"{provider.url}/keys"})

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        code_challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if (form["client_secret"], code_challenge.decode().rstrip("=")) != (
            CLIENT_SECRET,
            provider.authorization_query["code_challenge"],
        ):
            return self.send_json({"error": "invalid_grant"}, 400)
        identity = {"iss": provider.url, "aud": CLIENT_ID, "sub": "1", "exp": time.time() + 60} | provider.claims
        return self.send_json({"access_token": "opaque", "id_token": jwt.encode(identity, _SIGNING_KEY)})

    def log_message(self, *_):
        pass


class FakeProvider(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url, self.claims = f"http://127.0.0.1:{self.server_port}", {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def get_userinfo(self):
        return {"sub": "1"} | self.claims

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FakeEntraProvider(FakeProvider):
    """Implements Microsoft's documented ID token claims, optional claims and UserInfo endpoint."""

    TENANT_ID = "aaaabbbb-0000-cccc-1111-dddd2222eeee"

    def __init__(self):
        super().__init__()
        self.url += f"/{self.TENANT_ID}/v2.0"

    def get_userinfo(self):
        """Omit optional claims such as `xms_edov`, which appear only in the ID token."""
        return {name: value for name, value in super().get_userinfo().items() if name in ("sub", "email")}


@contextmanager
def configure_provider(provider, settings, monkeypatch):
    """Configure the site for `provider` through the `PERTINENT_OIDC_*` environment variables."""
    with provider:
        for name, value in {
            "URL": provider.url,
            "CLIENT_ID": CLIENT_ID,
            "CLIENT_SECRET": CLIENT_SECRET,
            "NAME": "Mercy",
        }.items():
            monkeypatch.setenv(f"PERTINENT_OIDC_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        configured = runpy.run_path(find_spec("pertinent.settings").origin)
        settings.OIDC_NAME = configured["OIDC_NAME"]
        settings.SOCIALACCOUNT_PROVIDERS = configured["SOCIALACCOUNT_PROVIDERS"]
        yield provider
