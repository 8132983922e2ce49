"""How a call fails. A plain InputError stands for INVALID_ARGUMENT."""

from enum import IntEnum

from kvopt.errors import InputError


class Code(IntEnum):
    """`ErrorCode` of the protocol."""

    UNSPECIFIED = 0
    OK = 1
    UNSUPPORTED = 2
    INTERNAL_ERROR = 3
    SERVICE_NOT_READY = 4
    INVALID_ARGUMENT = 5
    DUPLICATE_ENTITY = 6
    REACH_MAX_ENTITY_CAPACITY = 7
    INSTANCE_NOT_EXIST = 8
    SERVER_NOT_LEADER = 9
    IO_ERROR = 20
    UNKNOWN_ERROR = 100


class ServiceError(InputError):
    """A call that the service refused, or that did not reach it."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class UnknownGroupError(ServiceError):
    def __init__(self, name: str) -> None:
        super().__init__(
            Code.INSTANCE_NOT_EXIST, f"there is no group {quoted(name)}; create it first"
        )


class UnknownInstanceError(ServiceError):
    def __init__(self, instance_id: str) -> None:
        super().__init__(
            Code.INSTANCE_NOT_EXIST, f"there is no instance {quoted(instance_id)}; register it"
        )


def quoted(name: str) -> str:
    """A client's text, cut short enough for a message."""
    return f'"{name}"' if len(name) <= 200 else f'"{name[:200]}..."'
