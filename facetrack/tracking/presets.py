"""The scan intervals and thresholds of each preset."""

from dataclasses import dataclass, replace

from facetrack.settings import Preset, Settings


@dataclass(frozen=True)
class PresetParameters:
    scan_interval_s: float
    """The maximum time between scans. A face that is visible for less can be missed."""
    active_scan_interval_s: float
    """The interval just after a new face has appeared, when others are likely to."""
    small_face_scan_interval_s: float
    """The interval for small faces, while none is visible."""
    rescan_interval_s: float
    """The interval at which a scan also covers the regions of the picture that have not changed."""
    detection_interval_s: float
    """The minimum time between examined frames. The rows between them are interpolated."""
    unchanged_interval_s: float
    """The maximum time between detections of a face whose patch does not change. 0 detects it in every frame."""
    min_face_share: float
    min_face_px: float
    """The minimum face height: this share of the picture's short side, and at least this many pixels."""
    max_low_score_candidates: int
    """The number of a scan's low-score candidates that are refined."""
    recovers_erratic_faces: bool
    """Whether a lost erratic face is searched for at several rolls. With sparse frames, most faces are erratic."""
    start_score: float
    """The window score that starts a track."""
    keep_score: float
    """The window score that continues a track. Lower keeps harder faces, and drifts onto hair and hands."""
    detailed_face_logit: float
    """Added to the logits of both thresholds for a face that is large enough to show detail."""
    neutral_score: float
    min_confidence: float
    """Detections above this score raise a track's confidence, which must reach this minimum."""
    small_face_neutral_score: float
    """Replaces `neutral_score` for a small face if the batch has confident small faces, as a distant crowd does."""
    end_score: float
    end_visible_share: float
    """A track is trimmed to its first and last detections with this score and this share of the box in the picture."""
    padding_s: float
    """The duration of the predicted rows before its first detection and after its last."""


_BALANCED = PresetParameters(
    scan_interval_s=0.46,
    active_scan_interval_s=0.27,
    small_face_scan_interval_s=1.45,
    rescan_interval_s=4,
    detection_interval_s=0,
    unchanged_interval_s=0.2,
    min_face_share=0.02,
    min_face_px=12,
    max_low_score_candidates=3,
    recovers_erratic_faces=True,
    start_score=0.4,
    keep_score=0.3,
    detailed_face_logit=1.2,
    neutral_score=0.6,
    min_confidence=2,
    small_face_neutral_score=0.4,
    end_score=0.9,
    end_visible_share=0.8,
    padding_s=0,
)
PRESETS: dict[Preset, PresetParameters] = {
    "fast": replace(
        _BALANCED,
        scan_interval_s=0.95,
        active_scan_interval_s=0.43,
        detection_interval_s=0.09,
        unchanged_interval_s=0.24,
        min_face_px=20,
        max_low_score_candidates=2,
        recovers_erratic_faces=False,
        end_score=0.8,
    ),
    "balanced": _BALANCED,
    "thorough": PresetParameters(
        scan_interval_s=0.1,
        active_scan_interval_s=0.1,
        small_face_scan_interval_s=0,
        rescan_interval_s=0.5,
        detection_interval_s=0,
        unchanged_interval_s=0,
        min_face_share=0.013,
        min_face_px=10,
        max_low_score_candidates=6,
        recovers_erratic_faces=True,
        start_score=0.1,
        keep_score=0.05,
        detailed_face_logit=0,
        neutral_score=0.72,
        small_face_neutral_score=0.004,
        min_confidence=2,
        end_score=0.03,
        end_visible_share=0,
        padding_s=0.3,
    ),
}


def get_min_face_px(settings: Settings, width: int, height: int) -> float:
    parameters = PRESETS[settings.preset]
    return settings.min_face_px or max(parameters.min_face_share * min(width, height), parameters.min_face_px)
