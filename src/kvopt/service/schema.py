"""The messages and methods of `protos/`, compiled on import.

Generated code would tie kvopt to one protobuf release. The pool is private, so that a process can
also load the reference's generated code, which has the same names.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

Message: TypeAlias = Any  # the classes are made at run time

OPTIMIZER_SERVICE = "kv_cache_manager.proto.optimizer.OptimizerService"
EVENT_SERVICE = "kv_cache_manager.proto.optimizer.OptimizerEventStreamService"
META_SERVICE = "kv_cache_manager.proto.meta.MetaService"

_PROTOS = Path(__file__).with_name("protos")


class Method(NamedTuple):
    path: str
    request: type[Message]
    response: type[Message]


def _compile() -> descriptor_pool.DescriptorPool:
    names = sorted(path.name for path in _PROTOS.glob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        if protoc.main(["protoc", f"-I{_PROTOS}", f"--descriptor_set_out={output}", *names]):
            raise ImportError(f"the files in {_PROTOS} do not compile; reinstall kvopt")
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool


POOL = _compile()


def methods(service: str) -> dict[str, Method]:
    return {
        method.name: Method(
            f"/{service}/{method.name}",
            message_factory.GetMessageClass(method.input_type),
            message_factory.GetMessageClass(method.output_type),
        )
        for method in POOL.FindServiceByName(service).methods
    }


METHODS = methods(OPTIMIZER_SERVICE)
KVCM_METHODS = methods(META_SERVICE) | methods(EVENT_SERVICE)
