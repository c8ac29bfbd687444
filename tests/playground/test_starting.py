import os
import socket

import pytest

import onetake
from onetake.conditioning.text import open_encoder
from tests.workflows.conftest import STORED

pytest.importorskip("gradio")
import httpx

from onetake.playground import serving


def test_it_starts_behind_a_proxy_with_its_text_encoder_ready(monkeypatch, capsys):
    pipe = onetake.load(STORED / "v2-features/streaked-text-masks/export", device="cpu")
    pipe.spec.text.checked_encoder()  # downloaded while there is a network
    open_encoder.cache_clear()
    with socket.socket() as proxy:  # it has a port, and takes no connection
        proxy.bind(("127.0.0.1", 0))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with serving(pipe, "127.0.0.1", 0) as address:
            assert httpx.get(address, trust_env=False).status_code == 200
            assert "no_proxy" not in os.environ
            assert open_encoder.cache_info().currsize == 1
    assert "all-MiniLM-L6-v2. A first use downloads it now" in capsys.readouterr().err
