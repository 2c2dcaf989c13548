"""SipHash-2-4 (Aumasson and Bernstein, 2012), a keyed hash, for many short messages at once."""

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Ints
from offstat.core.kernel import inlined, kernel

Words = NDArray[np.uint64]
START = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)


@kernel
def siphash(key: Words, messages: NDArray[np.uint8], lengths: Ints) -> Words:
    """Hash the first `lengths[i]` bytes of each row under a key of two words."""
    hashes, v = np.empty(lengths.size, np.uint64), np.empty(4, np.uint64)
    for row in range(lengths.size):
        length = lengths[row]
        for i in range(4):
            v[i] = START[i] ^ key[i % 2]
        for start in range(0, length + 1, 8):
            word = np.uint64(0) if start + 8 <= length else np.uint64(length) << np.uint64(56)
            for i in range(min(8, length - start)):
                word |= np.uint64(messages[row, start + i]) << np.uint64(8 * i)
            v[3] ^= word
            _mix(v, 2)
            v[0] ^= word
        v[2] ^= np.uint64(0xFF)
        _mix(v, 4)
        hashes[row] = v[0] ^ v[1] ^ v[2] ^ v[3]
    return hashes


@inlined
def _mix(v: Words, rounds: int) -> None:
    a, b, c, d = v[0], v[1], v[2], v[3]
    for _ in range(rounds):
        a, c = a + b, c + d
        b, d, a = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c, _rotated(a, 32)
        a, c = a + d, c + b
        b, d, c = _rotated(b, 17) ^ c, _rotated(d, 21) ^ a, _rotated(c, 32)
    v[0], v[1], v[2], v[3] = a, b, c, d


@inlined
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))
