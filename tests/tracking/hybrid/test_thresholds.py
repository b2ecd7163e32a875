import math

import pytest

from facetrack.tracking.hybrid.confidence import adjust_threshold


def test_a_threshold_rises_with_the_height_up_to_a_limit():
    small, medium, large, huge = (adjust_threshold(0.5, math.nan, height_px, 1) for height_px in (20, 48, 60, 600))
    assert small < medium < large
    assert (small, large, huge) == pytest.approx((0.5, 0.731, 0.731), abs=1e-3)
    assert adjust_threshold(0.5, math.nan, 600, 0) == pytest.approx(0.5)


def test_only_a_high_scan_score_changes_a_threshold():
    assert adjust_threshold(0.4, 0.9, 20, 1) < 0.01
    assert adjust_threshold(0.4, 0.1, 20, 1) == pytest.approx(0.4)
