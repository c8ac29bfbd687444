"""Optional parts of the package, and how to install them."""

import os
from importlib.util import find_spec
from typing import Any

from onetake.errors import ConfigError

EXTRAS = {
    "metaimage": ["SimpleITK"],
    "onnx": ["onnx", "onnxscript", "onnxruntime"],
    "playground": ["gradio"],
    "tensorboard": ["tensorboard"],
    "wandb": ["wandb"],
}


def require(extra: str) -> None:
    if missing := [name for name in EXTRAS[extra] if find_spec(name) is None]:
        raise ConfigError(
            f'This needs {", ".join(missing)}. In Onetake\'s checkout, run: pip install ".[{extra}]"'
        )


def quiet_onnxruntime() -> Any:
    """The module, without the telemetry that it would start on import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for Windows, which ignores the variable
    return onnxruntime
