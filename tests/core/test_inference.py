from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession

from examples.scenes import Actor, Scene, Shot
from facetrack.core.inference import create_session
from facetrack.detection.bundled import BundledDetector
from facetrack.detection.loading import resolve_model
from facetrack.errors import DetectorError


@pytest.fixture
def cuda_runtime(monkeypatch):
    runtime = Mock()
    runtime.get_available_providers.return_value = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    for name in "get_available_providers", "preload_dlls", "InferenceSession":
        monkeypatch.setattr(onnxruntime, name, getattr(runtime, name))
    return runtime


def test_cuda_libraries_are_loaded_before_the_session_is_created(cuda_runtime):
    cuda_runtime.InferenceSession.return_value.get_providers.return_value = ["CUDAExecutionProvider"]
    create_session(b"", "cuda")
    assert [call[0] for call in cuda_runtime.mock_calls[1:3]] == ["preload_dlls", "InferenceSession"]


def test_the_floating_point_graphs_for_cuda_detect_the_same_face(cuda_runtime):
    cuda_runtime.InferenceSession.return_value.get_providers.return_value = ["CUDAExecutionProvider"]
    create_session(b"", "cuda")
    options, networks = cuda_runtime.InferenceSession.call_args.args[1], resolve_model("bundled").networks
    image = Scene([Shot(1, [Actor(height=0.4)])]).image(0)
    quantized_face, float_face = (
        BundledDetector(*(InferenceSession(network, one) for network in networks)).detect(image)[0]
        for one in (None, options)
    )
    assert options.get_session_config_entry("session.disable_quant_qdq") == "1"
    np.testing.assert_allclose(float_face, quantized_face, atol=2)


def test_a_silent_fallback_to_the_cpu_is_an_error(cuda_runtime):
    cuda_runtime.InferenceSession.return_value.get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(DetectorError, match="no working GPU"):
        create_session(b"", "cuda")
