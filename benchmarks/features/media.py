"""Sound and video, whole and in clips, in rows a second:"""

import io
import itertools
from functools import partial

import av
import numpy as np
import soundfile
import soxr
from av.video.reformatter import VideoReformatter

import feedline as fl
from benchmarks import photographs
from benchmarks.features.case import RANDOM, Case, Peer, contents, interfaces, loading, written
from benchmarks.measure import drain

RATE = 22_050
_REFORMATTER = VideoReformatter()


def files_in(records):
    return map(io.BytesIO, contents(records))


def cases(folder):
    for seconds, count, size in (0.3, 320, 16), (20, 16, 2):
        times = np.arange(int(seconds * RATE)) / RATE
        samples = 0.3 * np.sin(900 * times + 40 * np.sin(9 * times)) + RANDOM.normal(
            0, 0.01, len(times)
        )
        for kind in "WAV", "FLAC", "MP3", "OGG":
            yield from sounds(folder, f"{kind}, {seconds} s", samples, kind, count, size)
    for shape, count in ((16, 48, 64), 96), ((60, 360, 480), 8):
        for kind, codec in ("mp4", "libx264"), ("webm", "libvpx"):
            yield from videos(folder, f"{kind}, {shape[1]}x{shape[2]}", shape, kind, codec, count)


def sounds(folder, name, samples, kind, count, size):
    soundfile.write(file := io.BytesIO(), samples, RATE, format=kind)
    paths = written(folder / name, rows=[{"x": file.getvalue()}], count=count)
    records, length = list(fl.read_records(paths)), len(samples) // 8

    def whole(file):
        return soundfile.read(file, dtype="float32")[0]

    def clip(file):
        with soundfile.SoundFile(file) as sound:
            sound.seek(RANDOM.integers(sound.frames - length))
            return sound.read(length, "float32")

    def batch(some, read=whole):
        return np.concatenate(list(map(read, files_in(some))))

    def peer(read):
        return Peer("soundfile", lambda: [batch(records[:size], read) for _ in records[::size]])

    yield from interfaces(name, paths, {"x": fl.Audio()}, size, peer(whole), batch)
    clips = fl.open(paths, {"x": fl.Audio()}).map(fl.RandomClip(length))
    yield loading(f"{name}, RandomClip", clips, size, peer(clip))
    if kind == "WAV":
        theirs = peer(lambda file: soxr.resample(whole(file), RATE, 16_000))
        yield loading(
            f"{name}, resampled", fl.open(paths, {"x": fl.Audio(rate=16_000)}), size, theirs
        )


def videos(folder, name, shape, kind, codec, count):
    steps, height, width = shape
    scene = photographs.crop(np.random.default_rng(0), height, width + steps)
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream(codec, 25, width=width, height=height, gop_size=steps // 2)
        for left in range(steps):
            picture = np.ascontiguousarray(scene[:, left : left + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    paths = written(folder / name, rows=[{"x": file.getvalue()}], count=count)
    records, length = list(fl.read_records(paths)), steps // 4

    def frames(file, start=0, length=steps):
        with av.open(file, format=kind) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count, ticks = 1, round(1 / (25 * stream.time_base))
            if start:
                container.seek(start * ticks, stream=stream)
            wanted = (frame for frame in container.decode(stream) if frame.pts >= start * ticks)
            convert = partial(_REFORMATTER.reformat, format="rgb24", threads=1)
            return np.stack([convert(f).to_ndarray() for f in itertools.islice(wanted, length)])

    def peer(read):
        return Peer("PyAV", lambda: drain(map(read, files_in(records))))

    def whole(some):
        drain(map(frames, files_in(some)))

    yield from interfaces(name, paths, {"x": fl.Video()}, 2, peer(frames), whole)
    dataset, starts = (
        fl.open(paths, {"x": fl.Video()}),
        itertools.cycle(range(0, steps - length, 3)),
    )
    theirs = peer(lambda file: frames(file, next(starts), length))
    yield loading(f"{name}, RandomClip", dataset.map(fl.RandomClip(length)), 2, theirs)
    in_order = fl.Loader(dataset.clips(4, length), 4)  # Together, the clips have every frame.
    yield Case(f"{name}, clips", count, in_order, peer(frames))
