"""Who may call the server, and with how much."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

MAX_UPLOAD_MB = 30
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Next = Callable[[Request], Awaitable[Response]]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def guard(token: str) -> Callable[[Request, Next], Awaitable[Response]]:
    """Middleware that turns away other sites' pages and, if there is a token, calls to the API without it."""

    async def middleware(request: Request, call_next: Next) -> Response:
        refusal = _refusal(request, token)
        response = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else await call_next(request)
        response.headers.update(HEADERS)
        return response

    return middleware


def _refusal(request: Request, token: str) -> tuple[int, str] | None:
    # Without a token, a foreign name for this machine would let that name's pages in (DNS rebinding).
    if not token and not is_loopback(request.url.hostname or ""):
        return 403, "This server answers only at localhost."
    if not request.url.path.startswith("/api/"):
        return None
    origin = request.headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return 403, "Other sites' pages may not call this server."
    if token and not secrets.compare_digest(
        request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()
    ):
        return 401, "This server needs its token, in the header 'Authorization: Bearer TOKEN'."
    return None


async def read_upload(request: Request) -> bytes:
    """The request's body, in memory. Forms are refused, because their parser spills large files to disk."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the image itself as the body (curl --data-binary @photo.jpg), not as a form.")
    too_large = HTTPException(413, f"The upload is over the limit of {MAX_UPLOAD_MB} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_MB * 10**6:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_UPLOAD_MB * 10**6:
            raise too_large
    return bytes(body)
