"""Randomness for protection, which an intruder must not be able to replay."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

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

    def record_uniforms(self, purpose: str, *columns: Floats | NDArray[np.bytes_]) -> Floats:
        """Draw a number in (0, 1) for each record, from its own entries in the columns alone.

        A record gets the same draw wherever it stands and whatever the other records are, and an
        unrelated one if any of its entries changes.
        """
        key = hashlib.sha256(self.text.encode()).digest()
        keyed = hashlib.blake2s(key=hmac.digest(key, purpose.encode(), "sha256"), digest_size=8)
        digests = []
        for entries in zip(*map(_as_bytes, columns), strict=True):
            own = keyed.copy()
            own.update(b"\xff".join(entries))  # a byte that no text holds
            digests.append(own.digest())
        words = np.frombuffer(b"".join(digests), "<u8")
        return np.asarray(((words >> 12) + 0.5) / 2.0**52, np.float64)

    def generator(self, purpose: str) -> np.random.Generator:
        """A generator with 212 bits of the secret, for a model whose draws are published."""
        return np.random.default_rng((self.uniforms(purpose, 4) * 2**53).astype(np.uint64))

    def seed(self, purpose: str) -> int:
        """A seed for a sampler whose draws need to be repeatable but are never published."""
        return int(self.uniforms(purpose, 1)[0] * 2**53)


def _as_bytes(column: NDArray[Any]) -> list[bytes]:
    # Adding 0 gives zero one spelling.
    plain = (column + 0.0).astype("<f8").view("V8") if column.dtype.kind == "f" else column
    return list(plain.tolist())
