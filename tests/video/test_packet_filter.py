import cv2
import numpy as np
import pytest

from examples.encoding import encode_video
from facetrack.video import decoding
from tests.video.media import (
    B_FRAMES,
    compute_correlation,
    have_equal_pixels,
    read_video,
    render_scene_frames,
    write_video,
)

X265 = "log-level=none:pools=none:frame-threads=1:keyint=24:"
SKIPPABLE = {
    "h264.mp4": {"options": B_FRAMES},
    "h264.mkv": {"options": B_FRAMES, "sound": True},
    "h264.ts": {"options": B_FRAMES},
    "h264.flv": {"options": B_FRAMES},
    "open_gop.mp4": {"options": B_FRAMES | {"x264-params": "open-gop=1"}},
    "long_runs.mp4": {"options": {"bf": "16", "b_strategy": "0", "b-pyramid": "none"}},
    "hevc.mp4": {"codec": "libx265"},
    "hevc.ts": {"codec": "libx265"},
    "layers.mp4": {"codec": "libx265", "options": {"x265-params": X265 + "temporal-layers=3"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": B_FRAMES | {"flags": "+ildct"}},
    "mpeg1.mpg": {"codec": "mpeg1video", "options": B_FRAMES},
}
UNSKIPPABLE = {
    "no_b_frames.mp4": {"options": {"bf": "0"}},
    "h264.avi": {"options": B_FRAMES},
    "raw.h264": {"options": B_FRAMES},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
}


def get_max_gap_s(frames):
    return np.diff([frame.time_s for frame in frames if frame.picture]).max()


@pytest.mark.parametrize("name", SKIPPABLE | UNSKIPPABLE)
def test_fast_keeps_every_frame_index_and_time(tmp_path, name):
    path = write_video(tmp_path / name, 60, **(SKIPPABLE | UNSKIPPABLE)[name])
    full, fast = read_video(path), read_video(path, fast=True)
    assert (fast.timings, fast.info, fast.damage) == (full.timings, full.info, None)
    assert get_max_gap_s(fast.frames) < 0.21
    assert all(
        compute_correlation(frame, render_scene_frames()[frame.index][1]) > 0.95
        for frame in fast.frames
        if frame.picture
    )
    if name in SKIPPABLE:
        assert sum(frame.picture is None for frame in fast.frames) >= 10


@pytest.mark.parametrize("name", SKIPPABLE)
def test_no_frame_references_a_skipped_one(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "get_decoder_options", lambda codec_name, mode: {})
    path = write_video(tmp_path / name, 60, **SKIPPABLE[name])
    pairs = zip(read_video(path, fast=True).frames, read_video(path).frames, strict=True)
    assert all(have_equal_pixels(fast, full) for fast, full in pairs if fast.picture)


@pytest.mark.parametrize("name", SKIPPABLE)
def test_approximate_decoding_keeps_every_frame_and_nearly_its_pixels(tmp_path, name):
    path = write_video(tmp_path / name, 60, **SKIPPABLE[name])
    exact, approximate = read_video(path), read_video(path, approximate=True)
    assert approximate.timings == exact.timings
    pairs = zip(approximate.frames, exact.frames, strict=True)
    assert min(cv2.PSNR(first.picture.planes[0], second.picture.planes[0]) for first, second in pairs) > 45


@pytest.mark.parametrize("seed", range(4))
def test_skipping_never_makes_a_long_gap_at_low_or_variable_rates(tmp_path, seed):
    times = np.cumsum(np.random.default_rng(seed).choice([0.02, 0.04, 0.1, 0.15], 60)).tolist()
    frames = zip(times, (image for _, image in render_scene_frames()), strict=False)
    encode_video(tmp_path / "clip.mp4", frames, variable_rate=True, options={"bf": "5", "b_strategy": "0"})
    fast = read_video(tmp_path / "clip.mp4", fast=True)
    assert fast.timings == read_video(tmp_path / "clip.mp4").timings
    assert get_max_gap_s(fast.frames) < 0.21


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "mpeg2.ts"])
def test_a_recording_that_begins_between_keyframes_is_intact_and_has_equal_indexes(tmp_path, name):
    encoding = SKIPPABLE[name] | ({"options": {"x265-params": X265 + "repeat-headers=1"}} if "hevc" in name else {})
    path = write_video(tmp_path / name, **encoding)
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 188 // 3 * 188 :])
    full, fast = read_video(path), read_video(path, fast=True)
    assert 30 < len(full.frames) < 80
    assert (fast.timings, full.damage, fast.damage) == (full.timings, None, None)
