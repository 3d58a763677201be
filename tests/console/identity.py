"""An OpenID Connect provider on loopback, which checks the client's secret, redirect address and PKCE."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT, SECRET = "planyard", "client-secret"


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = self.signing_key = ECKey.generate_key(parameters={"kid": "1"})
        # Who signs in: what the ID token says, and what only the userinfo endpoint does.
        self.claims, self.userinfo, self.refuses, self.codes = {}, {}, False, {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/openid-configuration":
            endpoints = {
                f"{name}_endpoint": f"{provider.url}/{name}" for name in ("authorization", "token", "userinfo")
            }
            about = {"issuer": provider.url, "id_token_signing_alg_values_supported": ["ES256"]}
            self._answer(200, {**about, **endpoints, "jwks_uri": f"{provider.url}/keys"})
        elif url.path == "/keys":
            self._answer(200, {"keys": [provider.key.as_dict(private=False)]})
        elif url.path == "/userinfo" and self.headers["Authorization"] == "Bearer access":
            self._answer(200, {"sub": "1", **provider.userinfo})
        elif url.path == "/authorization":
            provider.codes[code := secrets.token_hex()] = asked = dict(parse_qsl(url.query))
            result = {"error": "access_denied"} if provider.refuses else {"code": code}
            self._answer(302, {}, Location=f"{asked['redirect_uri']}?{urlencode({**result, 'state': asked['state']})}")
        else:
            self._answer(404, {})

    def do_POST(self):
        provider, sent = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = provider.codes.pop(sent.get("code"), {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(sent["code_verifier"].encode()).digest()).decode().rstrip("=")
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'{CLIENT}:{SECRET}'.encode()).decode()}":
            return self._answer(401, {"error": "invalid_client"})
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (proof, sent["redirect_uri"]):
            return self._answer(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": provider.url, "aud": CLIENT, "sub": "1", "iat": now, "exp": now + 60, "nonce": asked["nonce"]}
        token = jwt.encode({"alg": "ES256", "kid": "1"}, {**claims, **provider.claims}, provider.signing_key)
        return self._answer(200, {"access_token": "access", "token_type": "Bearer", "id_token": token})

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
