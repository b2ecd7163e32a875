"""`training` runs without the package, so it repeats the constants that define the networks' inputs and outputs."""

from facetrack.core import alignment
from facetrack.detection import bundled, protocol
from facetrack.identity.verification_network import VERIFICATION_REGION
from training import template
from training.models import networks


def test_the_detector_geometry_and_columns_are_equal():
    assert (bundled.STRIDES, bundled.WINDOW_PX, bundled.WINDOW_FACES) == (
        networks.STRIDES,
        networks.WINDOW_PX,
        networks.WINDOW_SCALE,
    )
    for name in "SCORE", "LANDMARKS", "POSE", "OCCLUSION":
        assert getattr(protocol, name) == getattr(networks, name)


def test_the_embedding_crops_are_equal():
    left, top, side = template.CROP_BOX
    assert (complex(left + side / 2, top + side / 2), side, networks.EMBEDDING_PX) == VERIFICATION_REGION
    assert tuple(complex(*point) for point in template.TEMPLATE_LANDMARKS) == alignment.TEMPLATE
