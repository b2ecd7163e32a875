import cv2
import numpy as np
import pytest

from examples.scenes import Actor, Scene, Shot
from facetrack.detection.loading import load_detector, resolve_model
from training.evaluation import compute_fold_accuracy, measure_misses


def test_each_fold_is_scored_at_the_threshold_of_the_others():
    is_match = np.tile([True, False], 50)
    cosines = np.where(is_match, 0.6, 0.4)
    cosines[:10] -= 0.3
    assert compute_fold_accuracy(cosines, is_match) == pytest.approx(0.95)


def test_misses_are_grouped_and_use_only_the_test_split(tmp_path):
    face = Scene([Shot(1, [Actor(height=0.7)])]).image(0, (200, 200))
    for age, image in zip((10, 11, 12, 70), (face, face, face, np.zeros_like(face)), strict=True):
        cv2.imwrite(tmp_path / f"{age}_0_2_20170101.jpg", image)
    misses = measure_misses(load_detector(resolve_model("bundled")), tmp_path)
    assert [row[0] for row in misses["all"]] == [row[0] for row in misses["race Asian"]] == [False, True]
    assert misses["age 60 and over"] == [[True, True, True]]
