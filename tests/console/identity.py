"""An OpenID Connect provider, which checks the client's secret, redirect address and PKCE."""

import base64
import hashlib
import json
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT, SECRET = "planyard", "client-secret"


class IdentityProvider:
    def __init__(self):
        self.url = None
        self.key = self.signing_key = ECKey.generate_key(parameters={"kid": "1"})
        # Who signs in: what the ID token says, and what only the userinfo endpoint does.
        self.claims, self.userinfo, self.refuses, self._codes = {}, {}, False, {}

    def answer(self, request, body):
        url = urlsplit(request.path)
        if url.path == "/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
            about = {"issuer": self.url, "id_token_signing_alg_values_supported": ["ES256"]}
            return _json(200, {**about, **endpoints, "jwks_uri": f"{self.url}/keys"})
        if url.path == "/keys":
            return _json(200, {"keys": [self.key.as_dict(private=False)]})
        if url.path == "/authorization":
            self._codes[code := secrets.token_hex()] = asked = dict(parse_qsl(url.query))
            result = {"error": "access_denied"} if self.refuses else {"code": code}
            return 302, {"Location": f"{asked['redirect_uri']}?{urlencode({**result, 'state': asked['state']})}"}, b""
        if url.path == "/token":
            return self._token(request.headers["Authorization"], dict(parse_qsl(body.decode())))
        if url.path == "/userinfo" and request.headers["Authorization"] == "Bearer access":
            return _json(200, {"sub": "1", **self.userinfo})
        return _json(404, {})

    def _token(self, authorization, sent):
        asked = self._codes.pop(sent.get("code"), {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(sent["code_verifier"].encode()).digest()).decode().rstrip("=")
        if authorization != f"Basic {base64.b64encode(f'{CLIENT}:{SECRET}'.encode()).decode()}":
            return _json(401, {"error": "invalid_client"})
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (proof, sent["redirect_uri"]):
            return _json(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT, "sub": "1", "iat": now, "exp": now + 60, "nonce": asked["nonce"]}
        token = jwt.encode({"alg": "ES256", "kid": "1"}, {**claims, **self.claims}, self.signing_key)
        return _json(200, {"access_token": "access", "token_type": "Bearer", "id_token": token})


def _json(status, body):
    return status, {"Content-Type": "application/json"}, json.dumps(body).encode()
