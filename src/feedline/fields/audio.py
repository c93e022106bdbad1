"""The field that reads sound, and how it comes to know a dataset's rate."""

import contextlib
import copy
from collections.abc import Callable

import numpy as np

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.core.errors import DataError, RowError
from feedline.core.options import whole_number
from feedline.core.types import Ints
from feedline.fields.base import Columns, Field, KeySpec
from feedline.fields.cache_keys import fields_within, keyed_by_repr
from feedline.fields.encoded import Encoded
from feedline.fields.other_kinds import naming_other_kinds
from feedline.fields.record import Payload
from feedline.media.audio.headers import read_headers
from feedline.media.audio.resampling import lengths_at
from feedline.media.audio.sounds import Recordings, Sounds, naming
from feedline.media.audio.table import HIGHEST_RATE, MOST_CHANNELS

_LEARNING, _UNKNOWN = -1, -2


@keyed_by_repr
class Audio:
    """A field for a WAV, FLAC, MP3 or Ogg sound, as float32 samples on a scale from -1 to 1.

    Examples:
        >>> import io, wave
        >>> with wave.open(file := io.BytesIO(), "wb") as sound:
        ...     sound.setparams((1, 2, 8000, 0, "NONE", ""))
        ...     sound.writeframes(np.array([0, 16384, -32768], "<i2").tobytes())
        >>> fl.from_arrays({"sound": [file.getvalue()]}).cast({"sound": fl.Audio()})[0]
        {'sound': array([ 0. ,  0.5, -1. ], dtype=float32)}

    The samples are time steps, so a batch is a `RaggedArray`. A clip, window or segment decodes
    only its own part of the sound, where the format allows.

    Args:
        source: `Payload()` says that each record is itself an encoded sound. By default a key is
            read.
        key: The stored key to read. By default it is the name that the field is given.
        rate: The sample rate to resample to, in hertz. By default nothing is resampled, and a row
            whose rate differs from that of the dataset's first row is an error.
        channels: With 1, a sample is one number, the mean of the stored channels. With more, a
            sample has so many numbers, and a sound must have as many channels or just one, which is
            repeated.
    """

    def __init__(
        self,
        source: Payload | None = None,
        *,
        key: str | None = None,
        rate: int | None = None,
        channels: int = 1,
    ) -> None:
        self.key, self._encoded = key, Encoded(source, key)
        self.rate = None if rate is None else whole_number("rate", rate, least=1, most=HIGHEST_RATE)
        self.channels = whole_number("channels", channels, least=1, most=MOST_CHANNELS)
        self._first_rate: int | None = None  # Only a dataset's own copy of the field has one.

    def __repr__(self) -> str:
        channels = None if self.channels == 1 else self.channels
        source = filter(None, [self._encoded.source])
        return call_text(self, *source, key=self.key, rate=self.rate, channels=channels)

    def specs(self) -> Spec:
        rate = self.rate or max(self._first_rate or 0, 0) or None
        if self.channels == 1:
            return Spec("audio", np.float32, rate=rate).inside("time")
        return Spec("audio", np.float32, ("channel",), (self.channels,), rate=rate).inside("time")

    def needs(self) -> tuple[KeySpec, ...]:
        return self._encoded.needs()

    def build(self, parsed: Columns) -> RaggedArray:
        spans, subject = self._encoded.spans(parsed), self._encoded.subject(parsed)
        with naming_other_kinds(self._encoded, parsed, "sound"), naming(subject):
            table = read_headers(spans)
            rate = self.rate or self._common_rate(table["rate"])
            lengths = lengths_at(table, rate, self.channels)
        recordings = Recordings(table, spans.owner, subject, rate, self.channels)
        return RaggedArray.from_lengths(Sounds.of(recordings, lengths), lengths)

    def _common_rate(self, rates: Ints) -> int:
        if self._first_rate == _LEARNING and len(rates):
            self._first_rate = int(rates[0])
        rate = self._first_rate or int(rates[0] if len(rates) else 0)
        for row in np.flatnonzero(rates != rate)[:1]:
            first = "no sound that can be read" if rate == _UNKNOWN else f"{rate:,} Hz"
            raise RowError(
                row,
                f"holds sound at {rates[row]:,} Hz, but the first rows have {first}. Give its "
                f"field one rate to resample to, as in Audio(rate={max(rate, rates[row])}).",
            )
        return rate


def with_rates(
    field: Field, build: Callable[[Field, Callable[[], None]], object], *, lenient: bool
) -> Field:
    """Return a field or, if an `Audio` in it has no rate, a copy that holds it to the first row's.

    `build` builds the copy on a first row and then calls a check, which raises if it had no sound.
    If `lenient`, an error in the data waits until its row is delivered.
    """

    def rateless(outer: Field) -> list[Audio]:
        inner = (each for each in fields_within(outer) if isinstance(each, Audio))
        return [audio for audio in inner if audio.rate is None and audio._first_rate is None]

    def check() -> None:
        if all(audio._first_rate == _LEARNING for audio in learning):
            raise DataError("The first rows hold no sound. Give Audio a rate.")

    if not rateless(field):
        return field
    for audio in (learning := rateless(field := copy.deepcopy(field))):
        audio._first_rate = _LEARNING
    with contextlib.suppress(DataError) if lenient else contextlib.nullcontext():
        build(field, check)
    found = max(audio._first_rate or 0 for audio in learning)
    for audio in learning:  # Those within one field make one column.
        audio._first_rate = _UNKNOWN if found == _LEARNING else found
    return field
