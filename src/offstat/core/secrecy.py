"""Randomness for protection, which an intruder must not be able to replay."""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError

SecretLike: TypeAlias = str | bytes | int


@dataclass(frozen=True)
class Secret:
    """The key to a protection's draws. Each purpose gets its own SHAKE-256 stream from it."""

    text: str = field(repr=False)

    @classmethod
    def of(cls, secret: SecretLike | None) -> Self:
        """Take the user's secret, or make a fresh one of 256 bits."""
        if secret is None:
            return cls(secrets.token_hex(32))
        if isinstance(secret, bytes):
            secret = secret.hex()
        elif isinstance(secret, int):
            # A number drawn with 128 bits may start with zeros; a mere seed is far shorter.
            secret = f"{secret:032x}" if secret.bit_length() > 100 else ""
        if not isinstance(secret, str) or len(secret.strip()) < 32:
            raise InputError(
                "secret must hold at least 128 bits, such as 32 hexadecimal digits. "
                "Leave it out to get a fresh one."
            )
        return cls(secret.strip())

    def uniforms(self, purpose: str, size: int) -> Floats:
        """Draw `size` numbers in [0, 1), the same each time for the same purpose."""
        key = hashlib.sha256(self.text.encode()).digest()
        stream = hashlib.shake_256(key + purpose.encode()).digest(8 * size)
        return np.asarray((np.frombuffer(stream, dtype="<u8") >> 11) / 2.0**53, np.float64)

    def seed(self, purpose: str) -> int:
        """A seed for a sampler whose draws need to be repeatable but are never published."""
        return int(self.uniforms(purpose, 1)[0] * 2**53)
