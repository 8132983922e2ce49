import shutil
import socket
import subprocess
from contextlib import ExitStack

import msgspec
import pytest
from service.fake_kvcm import FakeKvcm
from service.support import Caller, ServerProcess, free_port, wait_until

from kvopt.service.server import Server
from kvopt.service.settings import ServerSettings


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    """Starts a server in this process. Its periodic metrics wait for `server.report()`."""

    def start(transport="grpc", **settings):
        defaults = {"rpc_port": 0, "http_port": 0, "metrics_report_interval_ms": 3_600_000}
        server = cleanup.enter_context(Server(msgspec.convert(defaults | settings, ServerSettings)))
        caller = Caller(server, transport)
        cleanup.callback(caller.channel.close)
        return caller

    return start


@pytest.fixture(params=["grpc", "http"])
def api(request, serve):
    return serve(request.param)


@pytest.fixture
def serve_process(cleanup):
    def start(**settings):
        server = ServerProcess(**settings)
        cleanup.callback(server.close)
        server.wait_until_serving()
        caller = Caller(server)
        cleanup.callback(caller.channel.close)
        return caller

    return start


@pytest.fixture
def kvcm(cleanup):
    def start(port=0):
        node = FakeKvcm(port)
        cleanup.callback(node.stop)
        return node

    return start


class RedisServer:
    """Keeps its port and its data from one start to the next."""

    def __init__(self, folder):
        self.port = free_port()
        self.process = None
        self._folder = folder

    def start(self, *options):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), *options]
        self.process = subprocess.Popen(
            [*command, "--save", "3600 1"], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(self._answers)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def _answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = RedisServer(tmp_path)
    yield server
    if server.process:
        server.process.kill()
        server.process.wait()
