"""ONNX Runtime sessions with one thread and no telemetry."""

import os
from typing import Any

from facetrack.errors import DetectorError

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}
"""The default benchmarks every convolution for each new input shape, and batch and region sizes change constantly."""


def create_session(model: bytes, device: str = "cpu") -> Any:
    """Create an inference session on `device`. Raise DetectorError instead of falling back to the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at the first import
    import onnxruntime

    provider = PROVIDERS[device]
    if provider not in onnxruntime.get_available_providers():
        raise DetectorError(f"--device {device} needs the onnxruntime-gpu package in place of onnxruntime.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = [PROVIDERS["cpu"]]
    if device == "cuda":
        onnxruntime.preload_dlls()  # Finds the CUDA and cuDNN libraries that pip has installed.
        providers.insert(0, (provider, CUDA_OPTIONS))
        # CUDA runs the convolutions in floating point. This dequantizes their parameters once and not in every call.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        raise DetectorError(f"ONNX Runtime cannot load the detector on {device}: {error}") from error
    if provider not in session.get_providers():
        raise DetectorError(f"--device {device} was requested, but ONNX Runtime finds no working GPU on this machine.")
    return session
