"""Detection of the frames at which a track passes from one person to another.

A few samples of each track, the anchors, are embedded. Where consecutive anchors differ, the boundary between them is
located and then confirmed with several samples on each side.
"""

from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate, pairwise

import numpy as np

from facetrack.identity.sampling import FaceSample
from facetrack.identity.vectors import compute_cosine
from facetrack.identity.verification_network import CropEmbedder, embed_samples


class Transition(IntEnum):
    """How a sample follows the previous one, in order of the prior probability that the person changes."""

    CONTINUOUS = 0
    ABRUPT = 1
    GAP = 2


SPLIT_COSINES = {Transition.CONTINUOUS: 0.12, Transition.ABRUPT: 0.25, Transition.GAP: 0.38}
"""A track is split where the cosine of the two sides is lower. Higher values also split tracks of one person."""
FULL_CONFIDENCE = 0.53
"""The embedding norm of a clear view. The cosine of two views of one person is proportional to the product of their
norms, so the thresholds are reduced in that proportion for poorer views."""
ANCHOR_MARGIN = 0.1
"""A boundary is examined if the cosine of its anchors is less than this above the split threshold."""

HISTORY_MARGIN = 0.12
"""The cosine with the mean of all earlier anchors, which is less noisy and therefore higher, may be this much above."""
MIN_CONTEXT_SAMPLE_COUNT = 2
"""Without a gap, each side needs this many samples. A single one at the end of a track is usually a poor detection."""
MAX_STEP_COSINE = 0.3
"""Without a gap, the two samples next to the boundary must also be less similar than this."""

MIN_GAP_S = 0.45
"""An interval without a detection of at least this length is a gap."""
ANCHOR_INTERVAL_S = 3.0
"""The interval of anchors on a continuous track. A shorter visit of another person needs an abrupt change."""
ANCHOR_QUALITY_MARGIN = 0.05
"""An anchor moves one sample inwards from the end of its segment if that sample's quality is this much higher."""
CONTEXT_S, CONTEXT_SAMPLE_COUNT = 1.2, 3
"""Each side of a boundary is represented by its best samples within this time of the nearest usable one."""


def detect_identity_changes(samples: Sequence[FaceSample], network: CropEmbedder) -> list[int]:
    """Return the first frame of each further person in `samples`, which are one track's in order."""
    transitions = [Transition.CONTINUOUS, *(_classify_transition(*pair) for pair in pairwise(samples))]
    usable_counts = list(accumulate((bool(sample.crop) for sample in samples), initial=0))
    intervals = []
    for left, right in pairwise(_select_anchors(samples, transitions)):
        transition = max(transitions[left + 1 : right + 1])
        # An interval costs embeddings, so it is omitted if no boundary in it has enough samples to be confirmed.
        side_counts = (min(count, usable_counts[-1] - count) for count in usable_counts[left + 1 : right + 1])
        if max(side_counts) >= _get_min_context_count(transition):
            intervals.append((left, right, transition))
    anchor_indexes = sorted({index for left, right, _ in intervals for index in (left, right)})
    embed_samples(network, [samples[index] for index in anchor_indexes])  # One batch is faster than separate calls.
    change_frames, start = [], 0
    for left, right, transition in intervals:
        if not _are_dissimilar(network, [samples[left]], [samples[right]], SPLIT_COSINES[transition] + ANCHOR_MARGIN):
            continue
        if transition == Transition.CONTINUOUS:
            left, right = _bisect_change(samples, left, right, network)
            boundary, frame = right, _find_least_similar_frame(samples[left : right + 1])
        else:
            candidates = [index for index in range(left + 1, right + 1) if transitions[index] == transition]
            boundary = min(candidates, key=lambda index: samples[index].similarities[0])
            frame = max(samples[boundary].first_frame, samples[boundary - 1].frame + 1)
        if _confirm_change(samples[start:boundary][::-1], samples[boundary:], transition, network):
            change_frames.append(frame)
            start = boundary
    return change_frames


def select_context(samples: Sequence[FaceSample], min_quality: float = 0) -> list[FaceSample]:
    """Return the best of the first `samples`, which are ordered away from a boundary; none if all are too poor."""
    usable = [sample for sample in samples if sample.crop]
    nearby = [sample for sample in usable if abs(sample.time_s - usable[0].time_s) <= CONTEXT_S]
    best = sorted(nearby, key=lambda sample: -sample.quality)[:CONTEXT_SAMPLE_COUNT]
    return best if best and best[0].quality >= min_quality else []


def compare_samples(network: CropEmbedder, first: Sequence[FaceSample], second: Sequence[FaceSample]) -> float:
    """Return the cosine similarity of two sets of samples."""
    return compute_cosine(embed_samples(network, first), embed_samples(network, second))


def _are_dissimilar(
    network: CropEmbedder, first: Sequence[FaceSample], second: Sequence[FaceSample], threshold: float
) -> bool:
    """Return whether the cosine of two sets of samples is below `threshold`, reduced for their confidence."""
    cosine = compare_samples(network, first, second)
    first_norm, second_norm = (
        np.mean([np.linalg.norm(sample.embedding) for sample in side if sample.embedding is not None])
        for side in (first, second)
    )
    return bool(cosine < threshold * min(first_norm * second_norm / FULL_CONFIDENCE**2, 1))


def _confirm_change(
    before: Sequence[FaceSample], after: Sequence[FaceSample], transition: Transition, network: CropEmbedder
) -> bool:
    """Return whether two sequences of samples, each ordered away from their boundary, show different people."""
    contexts, threshold = (select_context(before), select_context(after)), SPLIT_COSINES[transition]
    if min(map(len, contexts)) < _get_min_context_count(transition):
        return False
    # A change of lighting or pose can make the contexts as dissimilar as two people, but it does so gradually.
    last, first = ([next(sample for sample in side if sample.crop)] for side in (before, after))
    if transition != Transition.GAP and not _are_dissimilar(network, last, first, MAX_STEP_COSINE):
        return False
    # The samples before an occlusion are often poor, so the earlier anchors are a second reference.
    history = [sample for sample in before if sample.embedding is not None]
    is_dissimilar = _are_dissimilar(network, *contexts, threshold)
    return is_dissimilar and _are_dissimilar(network, history + contexts[0], contexts[1], threshold + HISTORY_MARGIN)


def _get_min_context_count(transition: Transition) -> int:
    return 1 if transition == Transition.GAP else MIN_CONTEXT_SAMPLE_COUNT


def _classify_transition(previous: FaceSample, sample: FaceSample) -> Transition:
    if sample.start_s - previous.end_s >= MIN_GAP_S:
        return Transition.GAP
    is_abrupt = sample.is_abrupt or sample.tracklet_id != previous.tracklet_id
    return Transition.ABRUPT if is_abrupt else Transition.CONTINUOUS


def _select_anchors(samples: Sequence[FaceSample], transitions: Sequence[Transition]) -> list[int]:
    """Return the indexes of a usable sample at each end of each continuous segment, and at intervals within it."""
    starts = [index for index, transition in enumerate(transitions) if transition != Transition.CONTINUOUS]
    anchors = set()
    for start, stop in pairwise([0, *starts, len(samples)]):
        usable = [index for index in range(start, stop) if samples[index].crop]
        if not usable:
            continue
        groups = [usable]
        if len(usable) > 2:
            duration_s = samples[usable[-1]].time_s - samples[usable[0]].time_s
            interval_count = max(round(duration_s / ANCHOR_INTERVAL_S), 1)
            step = (len(usable) - 2) / interval_count
            groups = [usable[round(number * step) :][:2] for number in range(interval_count + 1)]
            groups[-1].reverse()
        for outer, *inner in groups:
            is_better = inner and samples[inner[0]].quality > samples[outer].quality + ANCHOR_QUALITY_MARGIN
            anchors.add(inner[0] if is_better else outer)
    return sorted(anchors)


def _bisect_change(samples: Sequence[FaceSample], left: int, right: int, network: CropEmbedder) -> tuple[int, int]:
    """Return the consecutive usable samples between which the person of `left` becomes that of `right`."""
    first_person, second_person = [samples[left]], [samples[right]]
    while inner := [index for index in range(left + 1, right) if samples[index].crop]:
        middle = inner[len(inner) // 2]
        probe = [samples[middle]]
        if compare_samples(network, probe, first_person) > compare_samples(network, probe, second_person):
            left = middle
        else:
            right = middle
    return left, right


def _find_least_similar_frame(samples: Sequence[FaceSample]) -> int:
    """Return the frame that differs most from its predecessor, after the first of `samples` and up to the last."""
    similarities = (entry for sample in samples for entry in sample.similarities)
    return min(entry for entry in similarities if samples[0].frame < entry[1] <= samples[-1].frame)[1]
