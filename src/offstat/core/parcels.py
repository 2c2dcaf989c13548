"""What travels to and from another process: pickled here, and opened only by a task."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

LEAST_APART = 2**16
"""An array of this many bytes stays outside a shared parcel's pickle, and is not copied."""


class Parcel:
    """Opaque to whatever carries it, so that no log or dashboard can show a value."""

    def __init__(self, pickled: bytes, buffers: Sequence[Any] = ()) -> None:
        self.pickled, self.buffers = pickled, buffers

    @classmethod
    def of(cls, content: object) -> Self:
        """A parcel that gives a wholly new copy each time that it is opened."""
        return cls(pickle.dumps(content, protocol=5))

    @classmethod
    def to_share(cls, content: object, sent: Sequence[object]) -> Self:
        """A parcel whose copies share their large arrays. It only refers to what was `sent`."""
        stream, buffers = io.BytesIO(), []

        def is_packed(buffer: pickle.PickleBuffer) -> bool:
            if is_large := buffer.raw().nbytes >= LEAST_APART:
                buffers.append(buffer.raw())
            return not is_large

        if sent:
            _Referring(stream, sent, is_packed).dump(content)
        else:  # which is far quicker on many texts
            pickle.dump(content, stream, protocol=5, buffer_callback=is_packed)
        return cls(stream.getvalue(), buffers)

    @classmethod
    def received(cls, pickled: Any, *buffers: Any) -> Self:
        """Copied off the wire, where arrays may be unaligned or read-only: kernels take neither."""
        return cls(bytes(pickled), [np.frombuffer(x, np.uint8).copy() for x in buffers])

    def open(self, sent: Sequence[object] = ()) -> Any:
        """The content, given that of the parcels to which it refers."""
        return _Resolving(self, sent).load()

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.pickled, *self.buffers
        return self.received, tuple(np.frombuffer(part, np.uint8) for part in parts)

    def __sizeof__(self) -> int:
        return len(self.pickled) + sum(map(len, self.buffers))


class _Referring(pickle.Pickler):
    def __init__(
        self, stream: io.BytesIO, sent: Sequence[object], is_packed: Callable[[Any], bool]
    ) -> None:
        super().__init__(stream, protocol=5, buffer_callback=is_packed)
        self.places = {id(x): place for place, x in enumerate(sent)}

    def persistent_id(self, part: object) -> int | None:
        return self.places.get(id(part))


class _Resolving(pickle.Unpickler):
    def __init__(self, parcel: Parcel, sent: Sequence[object]) -> None:
        super().__init__(io.BytesIO(parcel.pickled), buffers=parcel.buffers)
        self.sent = sent

    def persistent_load(self, place: int) -> object:
        return self.sent[place]
