"""Run the page, with every outward feature of Gradio off, in a folder that goes when it stops."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.middleware import Middleware

from onetake.data.windows import cache_key
from onetake.errors import ConfigError
from onetake.pipeline import VideoPipeline
from onetake.playground.answer import Responder
from onetake.playground.gate import Gate
from onetake.playground.page import appearance, build_page
from onetake.playground.uploads import MAX_UPLOAD, Uploads
from onetake.system.progress import say
from onetake.system.scratch import temporary_folder

logger = logging.getLogger(__name__)


@contextmanager
def serving(pipe: VideoPipeline, host: str, port: int, name: str = "Playground") -> Iterator[str]:
    """Serve while the block runs, and yield the address. Port 0 picks a free one. `name` is its title."""
    if not pipe.tokenizer:
        raise ConfigError("This model has no tokenizer, so it has no pictures to show. Give --tokenizer.")
    port = _claim_port(host, port)
    if pipe.spec.text:  # now, so that no request goes out while it serves
        say(f"Prompts need the text encoder {pipe.spec.text.encoder}. A first use downloads it now.")
        pipe.spec.text.checked_encoder()
    # Gradio's own folder is shared with every other Gradio app, and only this variable names another.
    with temporary_folder() as folder, _variable("GRADIO_TEMP_DIR", str(folder / "uploads")):
        page, controls = build_page(pipe, name, model := cache_key(pipe.spec.fingerprint()))
        gate = Middleware(Gate, Uploads(folder / "uploads"), Responder(pipe, controls, folder), model)
        try:
            with _variable("no_proxy", "*"):  # Gradio calls its own address as it starts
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
                    max_file_size=MAX_UPLOAD,
                    app_kwargs={"middleware": [gate]},
                    prevent_thread_lock=True,
                    inline=False,
                    quiet=True,
                    **appearance(),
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
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before
