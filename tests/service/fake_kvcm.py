"""A gRPC server on loopback that plays one KVCM node."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
from service.support import GB

from kvopt.service.schema import KVCM_METHODS

_PACKAGE = "kv_cache_manager.proto"
_EVENT = KVCM_METHODS["SubscribeEvents"].response


def kvcm_instance(instance_id="m", group_name="g", **fields):
    return {
        "instance_group_name": group_name,
        "instance_id": instance_id,
        "block_size": 16,
        "location_spec_infos": [{"name": "kv", "size": GB // 4}],
    } | fields


class FakeKvcm:
    def __init__(self, port):
        self.groups = [{"name": "g", "capacity_bytes": GB}]
        self.instances = [kvcm_instance()]
        self.configuration_code = "OK"
        self.requests = {name: [] for name in KVCM_METHODS}
        self.streams = []  # a queue for each open one
        self._server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.so_reuseport", 0)])
        unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        services = {
            "meta.MetaService": {"GetClusterInfo": unary(self._cluster_info)},
            "optimizer.OptimizerEventStreamService": {
                "GetConfiguration": unary(self._configuration),
                "SubscribeEvents": streaming(self._events),
            },
        }
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(f"{_PACKAGE}.{n}", h)
                for n, h in services.items()
            ]
        )
        self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self.leader = self
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def publish(self, keys, instance_id="m", **fields):
        self.send(_EVENT(instance_id=instance_id, block_keys=keys, **fields).SerializeToString())

    def send(self, item):
        """Bytes are an event; a status code ends the stream."""
        (stream,) = self.streams
        stream.put(item)

    def _answer(self, name, payload, code="OK", **fields):
        self._record(name, payload)
        header = {"status": {"code": code}}
        return KVCM_METHODS[name].response(header=header, **fields).SerializeToString()

    def _record(self, name, payload):
        self.requests[name].append(KVCM_METHODS[name].request.FromString(payload))

    def _cluster_info(self, payload, _context):
        endpoint = self.leader and {"host": "127.0.0.1", "meta_rpc_port": self.leader.port}
        return self._answer("GetClusterInfo", payload, leader_endpoint=endpoint)

    def _configuration(self, payload, _context):
        fields = {"instance_groups": self.groups, "instances": self.instances}
        return self._answer("GetConfiguration", payload, self.configuration_code, **fields)

    def _events(self, payload, context):
        stream = queue.SimpleQueue()

        def ended():
            self.streams.remove(stream)
            stream.put(grpc.StatusCode.CANCELLED)

        self.streams.append(stream)
        if not context.add_callback(ended):
            ended()
        self._record("SubscribeEvents", payload)
        while isinstance(item := stream.get(), bytes):
            yield item
        context.set_code(item)
