"""Whole sounds against soundfile and soxr, and what is wrong with bad ones."""

import io
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import feedline as fl
from feedline.arrays.spans import Spans
from feedline.media.audio import library
from feedline.media.audio.headers import read_headers
from tests.support.sounds import (
    KINDS,
    decode,
    mp3_frames,
    ogg_pages,
    reference,
    sound,
    with_checksum,
)

PLAIN = [("WAV", coding) for coding in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
PLAIN += [("WAVEX", "PCM_24"), ("WAVEX", "FLOAT")]
CODED = [*KINDS.values(), ("WAV", "ULAW"), ("RF64", "PCM_16"), ("FLAC", "PCM_24")]
ID3 = b"ID3\4\0\0\0\0\1\2" + b"junk" * 32 + b"\xff\xfb"


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("kind", dict.fromkeys(PLAIN + CODED), ids="-".join)
def test_samples_are_those_of_soundfile_and_soxr(kind):
    for stored in 1, 2:
        data = sound(kind, 9001, channels=stored)
        for options in {}, {"channels": 2}, {"rate": 11025}, {"rate": 44100, "channels": 2}:
            assert_same(decode(data, **options), reference(data, **options))


def test_plain_wav_needs_no_library(monkeypatch):
    monkeypatch.setattr(library, "functions", None)
    for kind in PLAIN:
        assert_same(decode(data := sound(kind, 999, channels=5)), reference(data))
        assert_same(decode(data, channels=5), reference(data, channels=5))


def test_a_missing_extra_names_its_package(monkeypatch):
    data = sound("flac")
    library.functions.cache_clear()
    monkeypatch.setitem(sys.modules, "soundfile", None)
    monkeypatch.setitem(sys.modules, "soxr", None)
    with pytest.raises(ImportError, match="pip install soundfile"):
        decode(data)
    with pytest.raises(ImportError, match="pip install soxr"):
        decode(sound("wav"), rate=8000)


def test_lengths_are_rounded_as_soxr_rounds_them():
    for stored, rate in (16000, 8000), (48000, 16000), (44100, 22050), (8000, 12000), (44100, 300):
        for steps in 0, 1, 2, 3, 5, 220, 221, 441, 1001:
            data = sound("wav", steps, stored)
            assert_same(decode(data, rate=rate), reference(data, rate))


def test_a_sound_of_several_chunks_is_resampled_as_one():
    data = sound("wav", 150_000, 4000, channels=2)
    assert_same(decode(data, rate=16000, channels=2), reference(data, 16000, 2))


def _patched(data, position, new):
    return data[:position] + new + data[position + len(new) :]


def _mp3_in_wav(frames):
    form = struct.pack("<HHIIHHH", 0x55, 1, 16000, 4000, 1, 0, 12) + bytes(12)
    chunks = b"fmt \x1e\0\0\0" + form + b"data" + struct.pack("<I", len(frames)) + frames
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WAVE" + chunks


def test_what_other_programs_add_or_leave_open_changes_no_sample():
    wav, flac, mp3, ogg = map(sound, ["wav", "flac", "mp3", "vorbis"])
    for plain, data in [
        (wav, wav[:36] + b"LIST\3\0\0\0abc\0" + wav[36:] + b"id3 \0\0\0\0"),
        (wav, _patched(_patched(wav, 4, b"\xff" * 4), 40, b"\xff" * 4)),  # Written to a pipe.
        (wav, _patched(_patched(wav, 4, b"\x24\0\0\0"), 40, bytes(4))),  # Never closed.
        (flac, _patched(flac, 22, bytes(4))),
        (flac, ID3 + flac),
        (flac, flac + b"TAG" + b" " * 125),
        (mp3, ID3 + bytes(50) + mp3 + b"TAG" + b" " * 125),
        (mp3, _mp3_in_wav(mp3)),
        (ogg, ogg + b"TAG" + b" " * 125),
    ]:
        assert_same(decode(data), reference(plain))
    for data in sound(endian="BIG"), sound(("WAV", "GSM610")):
        assert_same(decode(data), soundfile.read(io.BytesIO(data), 1 << 16, dtype="float32")[0])


@pytest.mark.parametrize("kind", ["vorbis", "opus"])
def test_only_an_ogg_that_misstates_its_length_is_counted(kind):
    *pages, last = ogg_pages(data := sound(kind, 40_000))
    longer = b"".join([*pages, with_checksum(_patched(last, 6, struct.pack("<q", 1 << 40)))])
    assert read_headers(Spans.of([data, longer]))["uncounted"].tolist() == [False, True]
    ours = decode(longer)
    assert len(ours) < 41_000
    assert_same(ours[:40_000], reference(data))


def test_vorbis_is_measured_without_its_decoder(monkeypatch):
    monkeypatch.setattr("feedline.media.audio.library.measure", None)
    for steps, rate, channels in (1, 8000, 1), (700, 44_100, 2), (90_001, 22_050, 3):
        samples = np.random.default_rng(steps).uniform(-0.5, 0.5, (steps, channels))
        soundfile.write(file := io.BytesIO(), samples, rate, format="OGG")
        (found,) = read_headers(Spans.of([file.getvalue()]))
        assert (found["length"], found["rate"], found["channels"]) == (steps, rate, channels)


def test_opus_that_starts_within_a_packet_is_read_as_soundfile_reads_it():
    *pages, last = ogg_pages(sound("opus", 600))
    data = b"".join([*pages, with_checksum(_patched(last, 5, b"\1"))])
    with soundfile.SoundFile(io.BytesIO(data)) as file:  # Unlike `read`, this does not seek first.
        assert not np.array_equal(file.read(dtype="float32"), reference(data))
    assert_same(decode(data), reference(data))


def test_silence_may_take_few_bytes():
    soundfile.write(file := io.BytesIO(), np.zeros(90_000), 8000, format="FLAC")
    assert_same(decode(file.getvalue()), np.zeros(90_000, np.float32))


def test_an_mp3_that_does_not_count_its_frames_is_read_to_its_end():
    frames = mp3_frames(sound("mp3", 20_000))[1:]
    data = b"".join(frames)
    guessed = reference(data)  # soundfile takes all frames to be as large as the first.
    ours = decode(data)
    assert len(guessed) < len(ours) == 576 * len(frames)
    assert_same(ours[: len(guessed)], guessed)
    assert_same(decode(data[:-9]), ours[:-576])


def _bad_sounds():
    wav, flac, mp3, ogg = (sound(kind, 40_000) for kind in ["wav", "flac", "mp3", "vorbis"])
    pages, frames = ogg_pages(ogg), mp3_frames(mp3)
    book = pages[1].index(b"BCV")  # One axis and 2**23 - 1 entries, all of 23 bits.
    bomb = b"BCV\1\0\xff\xff\x7f" + (1 | 22 << 1 | (2**23 - 1) << 6).to_bytes(5, "little")
    yield from [
        (b"", "no WAV"),
        (b"\xff\xfb\x90\0" * 999, "no WAV"),
        (b"OggS" + bytes(99), "no WAV"),
    ]
    yield sound(("AIFF", "PCM_16")), "no WAV"
    yield b"#EXTM3U\nother.wav\n", "no WAV"
    yield wav[:-1000], "WAV that is cut short"
    yield wav[:30], "WAV that is damaged"
    yield _patched(wav, 24, bytes(4)), "without 1 to 64 channels at 1 to 768,000 Hz"
    yield sound(steps=9, channels=65), "without 1 to 64 channels"
    yield flac[:-1000], "FLAC that is damaged"
    yield _patched(flac, 20_000, b"\0\1\2"), "FLAC that is damaged"
    yield _patched(flac, 22, struct.pack(">I", 1 << 28)), "FLAC that is cut short"
    yield _patched(flac, 22, b"\xff" * 4), "over 536,870,912 samples"
    yield mp3[:-1000], "MP3 that is cut short"
    yield b"".join([*frames[:9], b"junk", *frames[9:]]), "MP3 that is damaged"
    yield b"".join([*frames[1:9], b"junk", *frames[9:]]), "MP3 that is damaged"
    yield ogg[:-100], "Ogg Vorbis that is cut short"
    yield _patched(ogg, 5000, b"\0\1\2"), "Ogg Vorbis that is damaged"
    yield b"".join(pages[:3] + pages[4:]), "Ogg Vorbis that is damaged"
    yield ogg + sound("opus"), "several Ogg streams"
    yield b"".join([pages[0], with_checksum(_patched(pages[1], book, bomb)), *pages[2:]]), "damaged"


def test_bad_sounds_are_refused_in_silence(capfd):
    for data, problem in _bad_sounds():
        with pytest.raises(fl.DataError, match=f"key 'sound' holds .*{problem}"):
            decode(data)
    assert capfd.readouterr() == ("", "")


def test_limits_of_the_field():
    for data, options, problem in [
        (sound(channels=3), {"channels": 2}, "Pass channels=3, or channels=1"),
        (sound(rate=50), {"rate": 16000}, "over 256 times"),
        (sound(steps=40_000, rate=100), {"rate": 25_600, "channels": 64}, "over 536,870,912"),
    ]:
        with pytest.raises(fl.DataError, match=problem):
            decode(data, **options)
    for options in {"rate": 0}, {"rate": 1.5}, {"channels": 0}, {"channels": 65}, {"source": "x"}:
        with pytest.raises(fl.ArgumentError):
            fl.Audio(**options)


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc lets stderr be replaced")
def test_the_mp3_decoder_prints_nothing_and_others_are_still_heard(capfd):
    frames = mp3_frames(sound("mp3", 9000))
    data = b"".join([*frames[:3], *(_patched(frame, 5, b"\xff" * 8) for frame in frames[3:])])
    ours = decode(data)
    assert capfd.readouterr() == ("", "")
    assert_same(ours, reference(data))
    remarks = capfd.readouterr().err
    assert remarks
    with library.silenced(), ThreadPoolExecutor(1) as other:
        other.submit(reference, data).result()
    assert capfd.readouterr().err == remarks


def test_no_file_is_opened_for_an_mp3_without_tags(tmp_path, monkeypatch):
    expected = reference(data := sound("mp3"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "._").write_bytes(b"libsndfile would take this for a resource fork.")
    assert_same(decode(data), expected)
