"""The registry in Redis: a hash for each table."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, cast
from urllib.parse import parse_qsl, urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from kvopt.config.documents import describe
from kvopt.errors import InputError
from kvopt.service.status import Code, ServiceError

_FORM = "write redis://[password@]host:port?cluster_name=NAME"


class _Options(msgspec.Struct):
    cluster_name: Annotated[str, msgspec.Meta(min_length=1)]
    db: Annotated[int, msgspec.Meta(ge=0)] = 0
    timeout_ms: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 2000
    retry_count: Annotated[int, msgspec.Meta(ge=0)] = 2


class RedisStore:
    """No message shows the URI, which may hold a password."""

    def __init__(self, uri: str) -> None:
        password, _, location = uri.removeprefix("redis://").rpartition("@")
        try:
            parts = urlsplit(f"//{location}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or not port:
            raise InputError(f"registry_storage_uri lacks a valid host and port; {_FORM}")
        try:
            options = msgspec.convert(dict(parse_qsl(parts.query)), _Options, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"registry_storage_uri: {describe(error)}") from error
        self._address = parts.netloc
        self._key_prefix = f"kvcache_registry:{options.cluster_name}:"
        with self._failures_as_io_errors():
            # A server without a password refuses AUTH, so it is sent only when asked for.
            try:
                self._redis = _connect(host, port, options, None)
            except redis.AuthenticationError:
                self._redis = _connect(host, port, options, password)

    def read(self, table: str) -> dict[str, bytes]:
        with self._failures_as_io_errors():
            records = cast("dict[bytes, bytes]", self._redis.hgetall(self._key_prefix + table))
        return {key.decode(errors="replace"): record for key, record in records.items()}

    def write(self, table: str, key: str, record: str | None) -> None:
        with self._failures_as_io_errors():
            if record is None:
                self._redis.hdel(self._key_prefix + table, key)
            else:
                self._redis.hset(self._key_prefix + table, key, record)

    @contextmanager
    def _failures_as_io_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise ServiceError(
                Code.IO_ERROR, f"the registry's Redis at {self._address} failed: {error}"
            ) from error


def _connect(host: str, port: int, options: _Options, password: str | None) -> redis.Redis:
    client = redis.Redis(
        host,
        port,
        options.db,
        password,
        socket_timeout=options.timeout_ms / 1000,
        socket_connect_timeout=options.timeout_ms / 1000,
        retry=Retry(NoBackoff(), options.retry_count),
        protocol=2,  # older servers and proxies know no other
    )
    client.ping()
    return client
