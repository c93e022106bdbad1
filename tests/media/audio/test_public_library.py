"""Sound is the same through soundfile's public class, when its private parts are gone."""

import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import feedline as fl
from feedline.media.audio import library, portable
from tests.support.sounds import KINDS, decode, mp3_frames, reference, sound, write_sounds


def with_names_swapped():
    real = {name: getattr(soundfile._snd, name) for name in library._NAMES}
    return types.SimpleNamespace(**real | {"sf_readf_float": soundfile._snd.sf_readf_int})


@pytest.fixture
def release(monkeypatch):
    """Shows feedline a soundfile with only its public names, and any others that are given."""

    def install(**private):
        module = types.ModuleType("soundfile")
        vars(module).update({n: v for n, v in vars(soundfile).items() if n not in ("_snd", "_ffi")})
        vars(module).update(private)
        monkeypatch.setitem(sys.modules, "soundfile", module)
        library.functions.cache_clear()

    yield install
    library.functions.cache_clear()
    assert not portable._sounds


def test_this_release_is_called_directly():
    assert not np.isin(library.functions(), portable.portable_functions()).any()


@pytest.mark.parametrize("changed", [False, True])
def test_samples_are_the_same(release, changed, caplog):
    release(**{"_snd": with_names_swapped(), "_ffi": soundfile._ffi} if changed else {})
    sounds = [sound(kind, 40_001, channels=2) for kind in KINDS]
    with ThreadPoolExecutor(3) as threads:
        for data, samples in zip(sounds, threads.map(decode, sounds), strict=True):
            np.testing.assert_array_equal(samples, reference(data), strict=True)
    assert "more slowly" in caplog.text


def test_clips_and_faults_are_the_same(release, tmp_path):
    sounds = [sound(kind, 60_000) for kind in KINDS]
    sounds += [b"".join(mp3_frames(sound("mp3", 60_000))[1:])]  # It does not count its frames.
    sounds += [data[: len(data) // 2] + bytes(len(data) // 2) for data in sounds]
    sounds += [data[: len(data) // 2] for data in sounds[:6]]
    path = write_sounds(tmp_path / "a", sounds)

    def clips():
        dataset = fl.open(path, {"sound": fl.Audio(), "label": fl.Fixed("int64")}, on_error="skip")
        batches = fl.Loader(dataset.map(fl.RandomClip(500)), 2, shuffle=True, epochs=4)
        return [(batch["label"].tolist(), batch["sound"].tobytes()) for batch in batches]

    direct = clips()
    release()
    assert clips() == direct
    assert 7 <= len({label for labels, _ in direct for label in labels}) < len(sounds)
