import numpy as np
import pytest

from facetrack.core.records import Source
from facetrack.core.timing import StageTimer
from facetrack.identity.track_verifier import TrackVerifier
from tests.identity.scripted_tracks import FPS, LumaNetwork, ScriptedTrack, run_observers


def verify_tracks(*tracks, network=None, **options):
    batches = run_observers([TrackVerifier(network or LumaNetwork(), StageTimer())], tracks, **options)
    return np.concatenate([batch.faces for batch in batches])


def get_spans(faces):
    """Return the first and last frame of each track, after checking that it has one row in each frame between."""
    spans = []
    for track_id in range(faces["track_id"].max() + 1):
        frames = faces["frame"][faces["track_id"] == track_id].tolist()
        assert frames == list(range(frames[0], frames[-1] + 1))
        spans.append((frames[0], frames[-1]))
    return spans


@pytest.mark.parametrize("has_visible_changes", [True, False])
@pytest.mark.parametrize("change_frame", [9, 48, 50, 53, 136])
def test_a_track_is_split_where_the_person_changes_also_near_a_batch_boundary(change_frame, has_visible_changes):
    people = [0] * change_frame + [1] * (150 - change_frame)
    faces = verify_tracks(ScriptedTrack(0, people, has_visible_changes=has_visible_changes), batch_frames=50)
    assert get_spans(faces) == [(0, change_frame - 1), (change_frame, 149)]


def test_a_track_is_split_at_the_end_of_a_gap_that_another_person_leaves():
    faces = verify_tracks(ScriptedTrack(0, [0] * 40 + [None] * 30 + [1] * 40), batch_frames=50)
    assert get_spans(faces) == [(0, 69), (70, 109)]


@pytest.mark.parametrize("disturbance", [[None] * 30, [5], [5] * 4], ids=["gap", "flash", "hand"])
def test_a_brief_disturbance_does_not_split_a_track(disturbance):
    people = [0] * 40 + disturbance + [0] * 40
    assert get_spans(verify_tracks(ScriptedTrack(0, people))) == [(0, len(people) - 1)]


def test_poor_views_do_not_split_a_track():
    assert get_spans(verify_tracks(ScriptedTrack(0, [0] * 40 + [1] * 40, score=0.35))) == [(0, 79)]


@pytest.mark.parametrize(("norm", "expected_track_count"), [(1.0, 2), (0.3, 1)])
def test_a_low_cosine_splits_a_track_only_if_the_embeddings_are_confident(norm, expected_track_count):
    class CorrelatedNetwork(LumaNetwork):
        """The cosine between two people is 0.2."""

        def embed_crops(self, crops):
            return norm * np.pad(0.8**0.5 * super().embed_crops(crops), ((0, 0), (0, 1)), constant_values=0.2**0.5)

    faces = verify_tracks(ScriptedTrack(0, [0] * 40 + [1] * 40), network=CorrelatedNetwork())
    assert len(get_spans(faces)) == expected_track_count


def test_a_continuous_track_needs_less_than_one_embedding_per_second():
    network = LumaNetwork()
    verify_tracks(ScriptedTrack(0, [0] * 40 * FPS), network=network)
    assert 10 <= network.crop_count <= 30


def test_fragments_of_one_face_are_joined_by_predicted_rows():
    faces = verify_tracks(ScriptedTrack(0, [0] * 30, x=0), ScriptedTrack(59, [0] * 30, x=60))
    assert get_spans(faces) == [(0, 88)]
    gap = faces[30:59]
    assert (gap["source"] == Source.PREDICTED).all()
    assert np.isnan(gap["score"]).all()
    assert gap["box"][:, 0] == pytest.approx(np.arange(2, 60, 2))


@pytest.mark.parametrize(
    ("later", "cuts"),
    [
        pytest.param([ScriptedTrack(60, [1] * 30)], [], id="another person"),
        pytest.param([ScriptedTrack(60, [0] * 30)], [45], id="another shot"),
        pytest.param([ScriptedTrack(35, [0] * 30, x=500)], [], id="too far"),
        pytest.param([ScriptedTrack(300, [0] * 30)], [], id="too late"),
        pytest.param([ScriptedTrack(60, [0] * 30), ScriptedTrack(60, [0] * 30, x=70)], [], id="twins"),
    ],
)
def test_fragments_are_not_joined(later, cuts):
    assert len(get_spans(verify_tracks(ScriptedTrack(0, [0] * 30), *later, cuts=cuts))) == 1 + len(later)


@pytest.mark.parametrize("seed", range(10))
def test_random_tracks_keep_every_detection_and_hold_one_person_each(seed):
    rng, tracks = np.random.default_rng(seed), []
    for lane in range(4):
        people = []
        for person in rng.integers(3, size=rng.integers(1, 5)) + 3 * lane:
            people += [None] * (rng.choice([0, 20]) if people else 0) + [person] * rng.integers(35, 80)
        tracks.append(ScriptedTrack(int(rng.integers(60)), people, x=150 * lane))
    tracks.sort(key=lambda track: track.first_frame)
    faces = verify_tracks(*tracks, batch_frames=int(rng.integers(40, 200)))
    spans = get_spans(faces)
    assert [first for first, _ in spans] == sorted(first for first, _ in spans)
    detections = faces[faces["source"] == Source.DETECTED]
    assert len(detections) == sum(person is not None for track in tracks for person in track.people)
    pairs = {
        (track_id, tracks[tracklet_id].people[frame - tracks[tracklet_id].first_frame])
        for frame, track_id, tracklet_id in detections[["frame", "track_id", "tracklet_id"]].tolist()
    }
    assert len(pairs) == len(spans)
