"""The HTTP transport: the same calls as JSON, `/metrics` and `/api/healthy`."""

import os
import socket
import threading
from functools import partial
from typing import Any

import anyio
import msgspec
import uvicorn
from google.protobuf import json_format
from prometheus_client import CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kvopt.errors import InputError
from kvopt.service.addresses import joined
from kvopt.service.api import Api
from kvopt.service.conversions import plain
from kvopt.service.metrics import Metrics
from kvopt.service.registry import MAX_RECORD_BYTES
from kvopt.service.schema import METHODS, Message
from kvopt.service.settings import ServerSettings

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LONG_LISTS = {
    "block_keys": "block_keys",
    "blockKeys": "block_keys",
    "token_ids": "token_ids",
    "tokenIds": "token_ids",
}


class HttpServer:
    def __init__(self, api: Api, metrics: Metrics, settings: ServerSettings) -> None:
        self._api = api
        self._settings = settings
        threads = settings.io_thread_num if settings.io_thread_num > 0 else os.cpu_count() or 1
        self._threads = anyio.CapacityLimiter(threads)
        routes = [
            Route(
                f"/api/optimizer/{name[0].lower()}{name[1:]}",
                partial(self._call, name),
                methods=["POST"],
            )
            for name in METHODS
        ]
        routes.append(Route("/api/healthy", lambda _: JSONResponse({"status": "OK"})))
        if settings.enable_prometheus:
            exposed = CollectorRegistry()
            exposed.register(metrics)
            routes.append(
                Route(
                    "/metrics",
                    lambda _: Response(generate_latest(exposed), media_type=_METRICS_TYPE),
                )
            )
        config = uvicorn.Config(
            Starlette(routes=routes),
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            ws="none",
        )
        self._server = uvicorn.Server(config)
        listener = _listen(settings.bind_address, settings.http_port)
        self.port: int = listener.getsockname()[1]
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="http", daemon=True
        )
        self._thread.start()

    def stop(self, grace_seconds: float) -> None:
        self._server.should_exit = True
        self._thread.join(grace_seconds)

    async def _call(self, name: str, request: Request) -> Response:
        limit = self._settings.max_message_bytes
        if name != "TraceQuery":  # these parse slowly; the factor leaves room for whitespace
            limit = min(limit, 2 * MAX_RECORD_BYTES)
        if int(request.headers.get("content-length", 0)) > limit:
            return JSONResponse({}, 413)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    return JSONResponse({}, 413)
        except ClientDisconnect:
            return JSONResponse({}, 400)
        client_ip = request.client.host if request.client else ""
        return await anyio.to_thread.run_sync(
            self._answer, name, body, client_ip, limiter=self._threads
        )

    def _answer(self, name: str, body: bytearray, client_ip: str) -> Response:
        try:
            request = _parsed(name, body)
        except (json_format.ParseError, ValueError, TypeError, OverflowError, RecursionError):
            return JSONResponse({}, 400)
        fields = plain(self._api.call(name, request, client_ip))
        if self._settings.legacy_names and "size_full" in fields:
            fields["size_full_only"] = fields.pop("size_full")
        return Response(msgspec.json.encode(fields), media_type="application/json")


def _parsed(name: str, body: bytearray) -> Message:
    fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
    request = METHODS[name].request()
    if name == "TraceQuery":  # json_format would take a Python call for each key
        for spelling, field in _LONG_LISTS.items():
            numbers = msgspec.convert(fields.pop(spelling, None), list[int] | None, strict=False)
            getattr(request, field).extend(numbers or ())
    return json_format.ParseDict(fields, request, ignore_unknown_fields=True)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, TypeError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {joined(host, port)}: {reason}; change http_port or bind_address"
        ) from error
    # Connections inherit this. Without it a reply's body waits for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
