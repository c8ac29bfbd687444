"""Run the page, with every outward feature of Gradio off, in a folder that goes when it stops."""

import ipaddress
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware

from onetake.errors import ConfigError
from onetake.pipeline import VideoPipeline
from onetake.playground import gate
from onetake.playground.page import STYLE, build_page

logger = logging.getLogger(__name__)

MAX_WAITING = 16


@contextmanager
def serving(pipe: VideoPipeline, host: str, port: int) -> Iterator[str]:
    """Serve while the block runs, and yield the address. Port 0 picks a free one."""
    if not pipe.tokenizer:
        raise ConfigError("This model has no tokenizer, so it has no pictures to show. Give --tokenizer.")
    port = _claim_port(host, port)
    with tempfile.TemporaryDirectory(prefix="onetake-") as name, _gradio_folder(Path(name).resolve()) as root:
        clips = root / "clips"
        page = build_page(pipe, clips).queue(
            max_size=MAX_WAITING, default_concurrency_limit=1, api_open=False
        )
        try:
            # Each is spelled out, since Gradio would otherwise take it from the environment.
            _, address, _ = page.launch(
                server_name=f"[{host}]" if ":" in host else host,
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                enable_monitoring=False,
                num_workers=0,
                pwa=False,
                footer_links=[],
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css=STYLE,
                max_file_size=gate.MAX_UPLOAD,
                app_kwargs={"middleware": [Middleware(gate.Gate, root=root, clips=clips)]},
                prevent_thread_lock=True,
                inline=False,
                quiet=True,
            )
            yield address
        finally:
            page.close(verbose=False)


def _claim_port(host: str, port: int) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as trial:
            address, port = trial.getsockname()[:2]
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host."
        ) from None
    if not ipaddress.ip_address(address).is_loopback:
        logger.warning("The playground has no password: anyone who can reach %s can use the model.", host)
    return port


@contextmanager
def _gradio_folder(root: Path) -> Iterator[Path]:
    """Gradio's default is shared with every other Gradio app, and is named only by this variable."""
    before = os.environ.get("GRADIO_TEMP_DIR")
    os.environ["GRADIO_TEMP_DIR"] = str(root)
    try:
        yield root
    finally:
        del os.environ["GRADIO_TEMP_DIR"]
        if before is not None:
            os.environ["GRADIO_TEMP_DIR"] = before
