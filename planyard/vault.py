"""Encrypting stored secrets with PLANYARD_SECRET_KEY."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken

from planyard.errors import Conflict, Unavailable
from planyard.settings import Settings


def seal(settings: Settings, secret: str) -> str:
    return _cipher(settings).encrypt(secret.encode()).decode()


def unseal(settings: Settings, sealed: str, what: str) -> str:
    try:
        return _cipher(settings).decrypt(sealed).decode()
    except InvalidToken, Conflict:
        raise Unavailable(
            f"Cannot decrypt {what}. "
            "Give this process the PLANYARD_SECRET_KEY that it was stored with, or store it again."
        ) from None


def _cipher(settings: Settings) -> Fernet:
    if settings.secret_key is None:
        raise Conflict("Storing credentials needs PLANYARD_SECRET_KEY. Run `planyard init`, then restart.")
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(settings.secret_key.get_secret_value().encode()).digest()))
