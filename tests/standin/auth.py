"""The App's key, the installation tokens that it can be traded for, and a person's token."""

import json
import math
import secrets
import time
from functools import cache
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.standin.shapes import APP_ID

MANIFEST = json.loads((Path(__file__).parents[2] / "config" / "app-manifest.json").read_text())
# In place of a permission, for an operation that needs no token.
ANYONE = "anyone"


@cache
def _key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Auth:
    def __init__(self):
        pem, classic = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        self.private_key = _key().private_bytes(pem, classic, serialization.NoEncryption()).decode()
        # Taken from the manifest, so a call that the App has not asked permission for fails.
        self.permissions = dict(MANIFEST["default_permissions"])
        self.lifetime = 3600
        # By token: its expiry and repositories, and its permissions if it was narrowed to some.
        self.tokens, self.narrowed = {}, {}
        self.user_token = f"ghp_{secrets.token_hex(18)}"
        self.user_permissions = dict.fromkeys(
            ("administration", "contents", "issues", "metadata", "pull_requests", "workflows"), "write"
        )

    def is_app(self, bearer):
        try:
            required = {"require": ["iat", "exp", "iss"]}
            claims = jwt.decode(bearer, _key().public_key(), ["RS256"], issuer=str(APP_ID), options=required)
        except jwt.InvalidTokenError:
            return False
        return claims["exp"] <= time.time() + 600

    def mint(self, repository_ids):
        token, expiry = f"ghs_{APP_ID}_{secrets.token_urlsafe(90)}.x", time.time() + self.lifetime
        self.tokens[token] = (expiry, repository_ids)
        return token, expiry

    def refusal(self, token, repository, permission, writing, in_repository=True):
        """The status and message that turn this call down, if any."""
        personal = token == self.user_token
        expiry, repository_ids = (math.inf, None) if personal else self.tokens.get(token, (0, None))
        if expiry < time.time():
            return 401, "Bad credentials"
        if repository and repository.is_public and not writing:
            return None
        if in_repository and (repository is None or (repository_ids and repository.id not in repository_ids)):
            return 404, "Not Found"
        granted = self.user_permissions if personal else self.narrowed.get(token) or self.permissions
        if granted.get(permission) not in (("write",) if writing else ("read", "write")):
            return 403, f"Resource not accessible by {'personal access token' if personal else 'integration'}"
        return None
