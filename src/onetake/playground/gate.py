"""Answers the player's requests, and lets through to Gradio only what the page needs of it.

Left alone, Gradio serves uploads back, fetches any URL that is given in place of a file, and bounds each
uploaded file but not their sum. Its own queue reloads the page when a connection drops, so it is not used.
"""

import asyncio
import re
from pathlib import PurePath

import gradio as gr
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from onetake.playground.answer import Responder
from onetake.playground.uploads import MAX_UPLOAD, Uploads

MAX_MESSAGE, MAX_WAITING = 2**16, 16

_READS = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+)"
    r"|/gradio_api/(info|app_id|startup-events|upload_progress)"
)


class Gate:
    def __init__(self, app: ASGIApp, uploads: Uploads, respond: Responder, model: str) -> None:
        self.app, self.uploads, self.respond, self.model = app, uploads, respond, model
        self.turn, self.waiting = asyncio.Lock(), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._own_response(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or self.app)(scope, receive, send)

    async def _own_response(self, request: Request) -> Response | None:
        path, declared = request.scope["path"], request.headers.get("content-length", "")
        length = int(declared) if declared.isdecimal() else float("inf")
        if request.method in ("GET", "HEAD") and _READS.fullmatch(path):
            return None
        if path == "/gradio_api/upload":
            if length > MAX_UPLOAD + MAX_MESSAGE:
                return PlainTextResponse(f"An upload may have {MAX_UPLOAD // 2**20} MB at most.", 413)
            self.uploads.make_room()
            return None
        # Another site's page cannot send JSON unasked.
        if (
            path == "/clip"
            and length <= MAX_MESSAGE
            and request.headers.get("content-type") == "application/json"
        ):
            try:
                return JSONResponse(await self._answer(**await request.json()))
            except (ValueError, TypeError, KeyError, RecursionError):
                return PlainTextResponse("That is no request of the page.", 400)
        return PlainTextResponse("The playground does not serve that.", 403)

    async def _answer(
        self, tab: str, model: str, values: dict | None = None, download: str | None = None
    ) -> dict:
        """A tab that closes sends no values."""
        if model != self.model:
            return {"problem": "The playground now runs another model. Reload the page."}
        controls = self.respond.controls
        values = {name: values[name] for name in controls} if values else {}
        files = {
            name: self.uploads.find(PurePath(value))
            for name, value in values.items()
            if value and isinstance(controls[name], gr.File)
        }
        self.uploads.use(tab, [*files.values()])
        if not values or self.waiting > MAX_WAITING:
            return {"problem": "Too many clips are waiting. Move a control to try again."}
        self.waiting += 1
        try:
            async with self.turn:
                return await run_in_threadpool(self.respond, values | files, download)
        finally:
            self.waiting -= 1
