"""Serves the web UI's files. They hold no data, so they need no token."""

import hashlib
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from string import Template

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from otelquorum.api.extension import Extension
from otelquorum.api.problems import problem
from otelquorum.settings.web import WebSettings

_FOLDER = Path(__file__).parent
_FILES = _FOLDER / "static"
_SHARED_MODULES = ("kit.js", "lib/*.js", "parts/*.js", "vendor/preact.js", "vendor/h*.js")
_PRELOAD = {".js": 'rel="modulepreload"', ".css": 'rel="preload" as="style"'}
_CACHE_FOREVER = "max-age=31536000, immutable"
_BUILT_IN_VIEWS = ("runs", "graph")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


class PageView(TypedDict):
    """The web UI's configuration."""

    version: str
    views: list[str]
    trace_url: str | None


class Site:
    """The web UI's static files, and the route that returns its configuration."""

    def __init__(self, settings: WebSettings, extensions: Sequence[Extension]) -> None:
        self._views = [
            *_BUILT_IN_VIEWS,
            *(view for extension in extensions for view in extension.views),
        ]
        self._config = PageView(
            version=version("otelquorum"), views=self._views, trace_url=settings.trace_url
        )
        self._index = Template((_FOLDER / "index.html").read_text())
        self._static = f"/static/{_content_hash()}/"
        self._files = StaticFiles(directory=_FILES)
        mimetypes.add_type("text/javascript", ".js")  # overrides the system's MIME table

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["operations"])

        @routes.get("/page")
        async def get_page() -> PageView:
            """The web UI's views, and the URL template of its links to traces."""
            return self._config

        return routes

    def around(self, app: ASGIApp) -> ASGIApp:
        """Wraps `app`: the web UI's paths are served here, and all others go to `app`."""

        async def listener(scope: Scope, receive: Receive, send: Send) -> None:
            response = await self._respond(scope) if scope["method"] in ("GET", "HEAD") else None
            if response is None:
                return await app(scope, receive, send)
            response.headers.update(_HEADERS)
            return await response(scope, receive, send)

        return listener

    async def _respond(self, scope: Scope) -> Response | None:
        path = scope["path"]
        if path.startswith("/static/"):
            return await self._file(path, scope)
        view = path[1:].partition("/")[0]
        if path != "/" and view not in self._views:
            return None
        # Relative, so that it also works behind a proxy that adds a prefix.
        static = "../" * (scope["raw_path"].count(b"/") - 1) + self._static.strip("/")
        preloads = "\n".join(
            f'<link {_PRELOAD[file.suffix]} href="{static}/{file.as_posix()}">'
            for file in _preloads(view or "overview")
        )
        page = self._index.substitute(static=static, preloads=preloads)
        return HTMLResponse(page, headers={"Cache-Control": "no-cache"})

    async def _file(self, path: str, scope: Scope) -> Response:
        with suppress(HTTPException):
            if path.startswith(self._static):
                response = await self._files.get_response(path.removeprefix(self._static), scope)
                response.headers["Cache-Control"] = _CACHE_FOREVER
                return response
        return problem(404, "this version of the web UI has no such file")


def _content_hash() -> str:
    """Returns a hash of all static files. It is part of each file's URL, so a browser can cache
    them forever and never mixes two versions."""
    files = sorted(file for file in _FILES.rglob("*") if file.is_file())
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@cache
def _preloads(view: str) -> list[Path]:
    """Returns the files to preload for a view, so that its imports load in parallel."""
    patterns = (*_SHARED_MODULES, f"views/{view}.js", f"views/{view}.css", f"views/{view}/*.js")
    found = (file for pattern in patterns for file in sorted(_FILES.glob(pattern)))
    return [file.relative_to(_FILES) for file in found]
