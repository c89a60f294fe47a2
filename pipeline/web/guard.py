"""What every request passes through: which browser sent it, and what that browser may load.

Nothing is changed by a GET or a POST. Other sites cannot send the other methods without the server's leave.
"""

import hashlib
import secrets
from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

_COOKIE = "visitor"
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow
_MAX_BODY_BYTES = 100_000  # of anything but an upload
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    size_bytes = int(request.headers.get("content-length", 0))
    may_be_large = size_bytes > _MAX_BODY_BYTES or "transfer-encoding" in request.headers
    if may_be_large and not request.url.path.endswith("/video"):
        return JSONResponse({"detail": "That request is too large."}, 413)
    response = await proceed(request)
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "private, no-cache")
    return response


def give_cookie(request: Request, response: Response) -> None:
    """A new one, or the browser's own with a later end."""
    value = request.cookies.get(_COOKIE) or secrets.token_urlsafe()
    response.set_cookie(_COOKIE, value, max_age=_COOKIE_SECONDS, httponly=True, samesite="lax")


async def owner_of(request: Request) -> str:
    """A hash, so that a copy of the workspace gives nobody a visitor's cookie."""
    if not (value := request.cookies.get(_COOKIE)):
        raise HTTPException(403, "This page needs its cookie to know which videos are yours. Allow it, and reload.")
    return hashlib.sha256(value.encode()).hexdigest()
