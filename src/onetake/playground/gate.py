"""Lets through only the requests that the page makes.

Left alone, Gradio also serves uploads back, fetches any URL that is given in place of a file, and
bounds each uploaded file but not their sum.
"""

import json
import re
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetake.playground.folder import Uploads

MAX_UPLOAD = 100 * 2**20
MAX_MESSAGE = 2**16

_READS = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+)"
    r"|/gradio_api/(info|app_id|startup-events|upload_progress|queue/data|heartbeat/\w+)"
)


class Gate:
    def __init__(self, app: ASGIApp, uploads: Uploads) -> None:
        self.app, self.uploads = app, uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request, path = Request(scope, receive), scope["path"]
            declared = request.headers.get("content-length", "")
            length = int(declared) if declared.isdecimal() else float("inf")
            if request.method in ("GET", "HEAD"):
                allowed = bool(_READS.fullmatch(path))
            elif path == "/gradio_api/upload":
                if length > MAX_UPLOAD + MAX_MESSAGE:
                    refusal = PlainTextResponse(f"An upload may have {MAX_UPLOAD // 2**20} MB at most.", 413)
                    return await refusal(scope, receive, send)
                self.uploads.make_room()
                allowed = True
            elif path == "/gradio_api/queue/join" and length <= MAX_MESSAGE:
                body = await request.body()
                allowed, receive = self._names_only_uploads(body), _replay(body, receive)
            else:
                allowed = False
            if not allowed:
                return await PlainTextResponse("The playground does not serve that.", 403)(
                    scope, receive, send
                )
        await self.app(scope, receive, send)

    def _names_only_uploads(self, body: bytes) -> bool:
        paths = []

        def note(item: dict[str, Any]) -> dict[str, Any]:
            if "path" in item:
                paths.append(str(item["path"]))
            return item

        try:
            json.loads(body, object_hook=note)
        except (ValueError, RecursionError):
            return False
        return all(_is_inside(path, self.uploads.root) for path in paths)


def _is_inside(path: str, folder: Path) -> bool:
    return "\0" not in path and Path(path).is_relative_to(folder) and ".." not in Path(path).parts


def _replay(body: bytes, receive: Receive) -> Receive:
    """The body was read for the check, and the app must read it again."""
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed
