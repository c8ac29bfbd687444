"""Optional parts of the package, and how to install them."""

from importlib.util import find_spec

from onetake.errors import ConfigError

EXTRAS = {
    "metaimage": ["SimpleITK"],
    "onnx": ["onnx", "onnxscript", "onnxruntime"],
    "playground": ["gradio"],
}


def require(extra: str) -> None:
    if missing := [name for name in EXTRAS[extra] if find_spec(name) is None]:
        raise ConfigError(
            f'This needs {", ".join(missing)}. In Onetake\'s checkout, run: pip install ".[{extra}]"'
        )
