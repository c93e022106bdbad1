"""The field that reads encoded video."""

import numpy as np

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.core.errors import RowError
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.encoded import Encoded
from feedline.fields.other_kinds import naming_other_kinds
from feedline.fields.record import Payload
from feedline.media.images.pictures import Pictures
from feedline.media.images.reels import frames_of
from feedline.media.video.movie import Movie


@keyed_by_repr
class Video:
    """A field for an MP4, MOV, WebM, Matroska or AVI file, as RGB frames over time. It needs PyAV.

    Examples:
        >>> videos = fl.open("videos/train", {"frames": fl.Video(key="mp4")})
        >>> videos.map(fl.RandomClip(4), fl.Resize((24, 32)))[0]["frames"].shape
        (4, 24, 32, 3)

    Frames are decoded when their pixels are needed. A clip, window or segment is decoded from the
    key frame before it to its last frame, and no further.

    Args:
        source: `Payload()` says that each record is itself a video. By default a key is read.
        key: The stored key to read. By default it is the name that the field is given.
    """

    def __init__(self, source: Payload | None = None, *, key: str | None = None) -> None:
        self.key, self._encoded = key, Encoded(source, key)

    def __repr__(self) -> str:
        return call_text(self, *filter(None, [self._encoded.source]), key=self.key)

    def specs(self) -> Spec:
        return Spec("image", np.uint8, ("y", "x", "channel"), (None, None, 3)).inside("time")

    def needs(self) -> tuple[KeySpec, ...]:
        return self._encoded.needs()

    def build(self, parsed: Columns) -> RaggedArray:
        spans, movies = self._encoded.spans(parsed), []
        known: dict[tuple[int, ...], Movie] = {}  # A record may come several times.
        for row, place in enumerate(map(tuple, spans.table.tolist())):
            try:
                if place not in known:
                    known[place] = Movie(spans[row : row + 1].to_objects()[0])
            except RowError as error:
                with naming_other_kinds(self._encoded, parsed, "video"):
                    raise RowError(
                        row, f"{self._encoded.subject(parsed)} {error.problem}"
                    ) from None
            movies.append(known[place])
        key = repr(parsed.key(self._encoded.spec))
        frames = Pictures.stored(frames_of(movies), key, channels=3, dtype=np.dtype(np.uint8))
        return RaggedArray.from_lengths(frames.convert(), [movie.frames for movie in movies])
