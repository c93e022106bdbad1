"""Spectrograms match other libraries', and their frames are what views count."""

import io
import wave

import numpy as np
import pytest

import feedline as fl
from feedline.media.audio.spectra import Analysis

LENGTHS = [4000, 2561, 700, 2560, 9001, 1300]
MELS = fl.Spectrogram(64, 40, mels=8, log="db", top_db=30)


def noise(*lengths):
    random = np.random.default_rng(0)
    return [
        random.uniform(-1, 1, n).astype("f4") * np.linspace(1, 0.1, n, dtype="f4") for n in lengths
    ]


def ragged(rows):
    column = fl.RaggedArray.from_lengths(np.concatenate(rows), list(map(len, rows)))
    return fl.from_arrays({"x": column})


def results(rows, *transforms):
    (batch,) = fl.Loader(ragged(rows).map(*transforms), len(rows))
    return list(batch["x"])


def assert_close(found, wanted):
    wanted = np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, np.float32)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-5 * abs(wanted).max(initial=0))


def write_sounds(path, damaged=None):
    with fl.Writer(path) as writer:
        for n, sound in enumerate(noise(*LENGTHS)):
            with wave.open(stored := io.BytesIO(), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes((sound * 30000).astype("<i2").tobytes())
            writer.write({"x": b"nonsense" if n == damaged else stored.getvalue(), "n": n})
    return path, {"x": fl.Audio(), "n": fl.Fixed("int64")}


@pytest.fixture
def speech(tmp_path):
    return fl.open(*write_sounds(tmp_path / "speech"))


@pytest.mark.parametrize("pad", ["reflect", "zeros"])
@pytest.mark.parametrize(
    ("n_fft", "window", "hop"),
    [(512, 400, 160), (400, 400, 160), (256, 255, 300), (882, 441, 77), (2, 2, 3), (46, 9, 1)],
)
def test_centred_frames_are_pytorchs(n_fft, window, hop, pad):
    torch = pytest.importorskip("torch")
    sounds, mode = noise(*LENGTHS), {"zeros": "constant"}.get(pad, pad)
    ours = fl.Spectrogram(n_fft, hop, window=window, pad=pad, preemphasis=0.9, on="x")
    for found, sound in zip(results(sounds, ours), sounds, strict=True):
        x, hann = (
            torch.tensor(np.append(sound[0], sound[1:] - 0.9 * sound[:-1])),
            torch.hann_window(window),
        )
        wanted = torch.stft(x, n_fft, hop, window, hann, pad_mode=mode, return_complex=True)
        assert_close(found, wanted.abs().numpy().T ** 2)


def test_sounds_shorter_than_a_frame_are_reflected_as_in_numpy():
    sounds, window = noise(1, 0, 2, 3, 17, 33), np.hamming(64)
    found = results(sounds, fl.Spectrogram(64, 8, window=window, on="x"))
    assert found.pop(1).shape == (0, 33)
    assert results(sounds, fl.Spectrogram(64, 8, pad=None, on="x"))[-1].shape == (0, 33)
    for ours, sound in zip(found, filter(len, sounds), strict=True):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 32, "reflect"), 64)[::8]
        assert_close(ours, abs(np.fft.rfft(frames * window)) ** 2)


@pytest.mark.parametrize("pad", [None, "end"])
def test_log_mels_are_tensorflows(pad):
    tf = pytest.importorskip("tensorflow")
    sounds = noise(559, 400, 560, 4000)
    options = {"mels": 40, "mel_scale": "tensorflow", "f_min": 125, "f_max": 7500, "rate": 16000}
    ours = fl.Spectrogram(
        512, 160, window=400, pad=pad, power=1, log="ln", offset=0.1, on="x", **options
    )
    filters = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 125, 7500)
    for found, sound in zip(results(sounds, ours), sounds, strict=True):
        spectra = tf.abs(tf.signal.stft(sound, 400, 160, 512, pad_end=bool(pad)))
        assert_close(found, tf.math.log(spectra @ filters + 0.1))


@pytest.mark.parametrize(("scale", "norm", "power"), [("htk", None, 1), ("slaney", "slaney", 2)])
def test_decibels_are_hugging_faces(scale, norm, power):
    theirs = pytest.importorskip("transformers.audio_utils")
    sounds = [sound * 10.0**-n for n, sound in enumerate(noise(3000, 900))] + [np.zeros(500, "f4")]
    filters = theirs.mel_filter_bank(201, 40, 50, 11025, 22050, norm, scale)
    options = {"mels": 40, "mel_scale": scale, "f_min": 50, "rate": 22050, "power": power}
    ours = fl.Spectrogram(400, 160, log="db", top_db=20, on="x", **options)
    for found, sound in zip(results(sounds, ours), sounds, strict=True):
        wanted = theirs.spectrogram(
            sound, theirs.window_function(400), 400, 160,
            power=power, mel_filters=filters, log_mel="dB", db_range=20,
        )  # fmt: skip
        assert_close(found, wanted.T)


def test_views_count_frames_and_not_samples(speech):
    frames = speech.map(lambda batch: dict(batch), MELS)
    whole = [row["x"] for row in frames]
    assert [len(x) for x in whole] == [n // 40 + 1 for n in LENGTHS]
    for rows in frames, frames.cache(), speech.map(fl.OneOf(MELS, MELS)):
        loader = fl.Loader(rows, 2, batching=fl.Segments(50))
        assert sum(batch["_mask"].sum() for batch in loader) == sum(map(len, whole))
        for row, x in zip(rows.clips(1, 1), whole, strict=True):
            assert np.array_equal(row["x"][0], x[(len(x) - 1) // 2])
    assert len(frames.windows({"x": [0]})) == sum(map(len, whole))
    assert frames.map(fl.RandomClip(5))[0]["x"].shape == (5, 8)


def test_clips_and_padding_give_arrays_and_masks_of_frames(speech):
    rows = speech.map(fl.Pad(2600, axis="time", overflow="truncate"), MELS, fl.Standardize())
    (batch,) = fl.Loader(rows, 6)
    assert batch["x"].shape == (6, *rows.columns["x"].shape) == (6, 66, 8)
    assert rows.columns["_mask/x"].shape == (66,)
    assert batch["_mask/x"].sum(axis=1).tolist() == [66, 65, 18, 64, 66, 33]
    assert np.array_equal(rows.select("x").column("x"), batch["x"])
    for x, real in zip(batch["x"], batch["_mask/x"], strict=True):
        assert np.allclose([x[real].mean(), x[real].std()], [0, 1], atol=1e-5)
        assert not x[~real].any()
    clips = speech.map(fl.RandomClip(400), MELS, fl.SpecAugment())
    assert next(iter(fl.Loader(clips, 3)))["x"].shape == (3, 11, 8)
    longest = speech.map(fl.Pad(None, axis="time"), MELS)
    assert [batch["x"].shape[1] for batch in fl.Loader(longest, 3)] == [101, 226]


def test_buckets_sort_by_the_sound_and_compute_only_a_sample(monkeypatch):
    done, spectra = [], Analysis.spectra
    monkeypatch.setattr(Analysis, "spectra", lambda *a: done.append(len(a[2]) - 1) or spectra(*a))
    rows = ragged(noise(9, 90) * 1000).map(fl.Spectrogram(8, 4, on="x"), fl.Standardize())
    rows = rows.rename({"x": "y"})[::-1].map(fl.Pad(None, on="y"))
    loader = fl.Loader(rows, 100, batching=fl.Buckets("y"))
    assert len(loader) == 20
    assert sum(done) < 1000
    assert all(batch["_mask/y"].all() for batch in loader)


class Shorten(fl.Transform):
    def changes(self, batch, targets, draws):
        rows = [x[: 1 + 97 * len(x) % 13] for x in batch["x"]]
        return {"x": fl.RaggedArray.from_lengths(np.concatenate(rows), list(map(len, rows)))}


def test_buckets_go_by_frames_whatever_made_or_changed_them():
    sounds = ragged(noise(*range(200, 20, -9)))
    fine, coarse = (sounds.map(fl.Spectrogram(8, hop, on="x")) for hop in (2, 50))
    for rows in coarse, fl.concat([fine, coarse]), fine.map(Shorten(on="x")):
        loaders = (fl.Loader(d, 4, batching=fl.Buckets("x")) for d in (rows, rows.cache()))
        for ours, stored in zip(*loaders, strict=True):
            assert np.array_equal(ours["x"].values, stored["x"].values)


def test_rows_without_sound_stay_absent(speech):
    plain = fl.from_arrays({"x": np.ones((6, 99), "f4"), "n": np.arange(6)})
    for rows in speech, plain:
        both = fl.concat([rows, rows.select("n")], fill=True)
        (batch,) = fl.Loader(
            both.map(fl.Spectrogram(8, 40, log="ln", on="x"), fl.Standardize()), 12
        )
        assert [np.any(flags) for flags in batch["_present/x"]] == [True] * 6 + [False] * 6
        assert [x.any() for x in batch["x"]] == [True] * 6 + [False] * 6


def test_rows_are_the_same_on_any_rank_after_a_resume_and_beside_damage(tmp_path, speech):
    steps = MELS, fl.Standardize("feature"), fl.RandomApply(0.7, fl.SpecAugment(freq_width=2))

    def by_number(*loaders):
        return {
            n: x.tobytes()
            for each in loaders
            for b in each
            for n, x in zip(b["n"], b["x"], strict=True)
        }

    rows = speech.map(*steps)
    wanted = by_number(fl.Loader(rows, 6))
    assert by_number(*(fl.Loader(rows, 1, shard=(rank, 2)) for rank in (0, 1))) == wanted
    first, resumed = fl.Loader(rows, 2), fl.Loader(rows, 2)
    batch = next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert by_number([batch], resumed) == wanted
    damaged = fl.open(*write_sounds(tmp_path / "damaged", 5), on_error="skip")
    assert by_number(fl.Loader(damaged.map(*steps), 4)) == {n: wanted[n] for n in range(5)}


@pytest.mark.parametrize(("per", "axis"), [("row", None), ("feature", 0)])
def test_standardize_is_numpys(per, axis):
    rows = [1000 + sound.reshape(-1, 5) for sound in noise(50, 5, 0, 400)]
    found = results(rows, fl.Standardize(per, epsilon=0.01, on="x"))
    assert found.pop(2).shape == (0, 5)
    for ours, row in zip(found, filter(len, rows), strict=True):
        row = row.astype(float)
        assert_close(ours, (row - row.mean(axis)) / np.sqrt(row.var(axis) + 0.01))


@pytest.mark.parametrize("dtype", ["f8", "i8", "i4"])
def test_standardize_keeps_differences_that_float32_would_lose(dtype):
    (found,) = results([np.array([0, 2], dtype) + 1_700_000_000], fl.Standardize(on="x"))
    assert_close(found, [-1, 1])


def test_standardize_leaves_out_the_padding_of_a_pack():
    frames = ragged(noise(90)).map(fl.Spectrogram(8, 4, on="x"))
    packed = frames.pack(40).map(fl.Standardize()).select("x")[0]["x"]
    assert_close(packed, np.pad(frames.map(fl.Standardize())[0]["x"], [(0, 17), (0, 0)]))


@pytest.mark.parametrize(("cap", "chances"), [("range", [1, 1, 1, 1]), ("width", [1, 1, 1, 5])])
def test_spec_augment_draws_widths_and_places_evenly(cap, chances):
    ones = np.ones((4000, 12, 6), "f4")
    options = {
        "time_masks": 1,
        "time_width": 7,
        "time_share": 0.25,
        "freq_masks": 1,
        "freq_width": 2,
    }
    rows = fl.from_arrays({"x": ones}).map(fl.SpecAugment(**options, cap=cap, fill=-1, on="x"))
    masked = next(iter(fl.Loader(rows, 4000)))["x"] == -1
    times, bands = masked.all(axis=2), masked.all(axis=1)
    assert np.array_equal(masked, times[:, :, None] | bands[:, None])
    assert ones.min() == 1
    for along, wanted in (times, chances), (bands, [1, 1, 1]):
        widths = along.sum(axis=1)
        assert np.allclose(np.bincount(widths) / 4000, np.divide(wanted, sum(wanted)), atol=0.03)
        starts = np.bincount(along[widths == 2].argmax(axis=1))
        assert len(starts) == along.shape[1] - 1
        assert starts.min() > starts.mean() / 2


def test_wrong_options_and_columns_are_refused(speech):
    stereo = fl.from_arrays({"x": np.zeros((1, 99, 2), "f4")})
    for rows, make, words in [
        (speech, lambda: fl.Spectrogram(255, 9), "window=255"),
        (speech, lambda: fl.Spectrogram(64, 9, window=np.ones(65)), "up to 64"),
        (speech, lambda: fl.Spectrogram(64, 9, top_db=80), "Give log"),
        (speech, lambda: fl.Spectrogram(64, 9, f_max=80), "Give mels"),
        (speech, lambda: fl.Spectrogram(64, 9, mels=4, f_max=9000), "at most 8000"),
        (speech, lambda: fl.Spectrogram(64, 9, rate=8000), r"Audio\(rate=8000\)"),
        (ragged(noise(9)), lambda: fl.Spectrogram(64, 9, mels=4, on="x"), "rate=16000"),
        (stereo, lambda: fl.Spectrogram(64, 9, on="x"), "one channel"),
        (speech, fl.SpecAugment, "finds no spectrogram"),
        (speech, lambda: fl.SpecAugment(on="x"), r"\[time, frequency\]"),
        (speech, lambda: fl.Standardize("feature", on="x"), "axis of features"),
        (speech, lambda: fl.Standardize(on="n"), "several numbers"),
    ]:
        with pytest.raises(fl.ArgumentError, match=words):
            rows.map(make())
