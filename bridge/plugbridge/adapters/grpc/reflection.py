"""Asks a server about itself. Its methods block."""

from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection_pb2

from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.settings import Unusable, credentials_in, filled_headers

# The two versions differ only in this name.
_VERSIONS: tuple[str, ...] = ("v1", "v1alpha")
# For one question. It is well within `start_timeout`, so that the cause is reported and not the delay.
TIMEOUT_SECONDS = 10.0

_FIXES = {
    grpc.StatusCode.UNAVAILABLE: "check that it is running there, and whether it wants `tls`",
    grpc.StatusCode.UNAUTHENTICATED: "give it a credential in `metadata`",
    grpc.StatusCode.PERMISSION_DENIED: "give it a credential in `metadata`, or use `descriptor_set`",
}
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
_NO_USER = "reflection is asked with no user's credential, so describe the service with `descriptor_set`"


class Reflection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channel = settings.channel(grpc)
        self._versions = _VERSIONS

    def services(self) -> list[str]:
        names = (each.name for each in self._ask(list_services="*").list_services_response.service)
        return [name for name in names if not name.startswith("grpc.reflection.")]

    def files(self, **question: str) -> list[bytes]:
        """By `file_containing_symbol` or `file_by_filename`: that file first, or nothing if it is unknown."""
        return list(self._ask(**question).file_descriptor_response.file_descriptor_proto)

    def _ask(self, **question: str) -> Any:
        where = self._settings.grpc
        for version in self._versions:
            ask = self._channel.stream_stream(
                f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
                reflection_pb2.ServerReflectionRequest.SerializeToString,
                reflection_pb2.ServerReflectionResponse.FromString,
            )
            request = reflection_pb2.ServerReflectionRequest(**question)
            try:
                for answer in ask(iter([request]), TIMEOUT_SECONDS, filled_headers(self._settings.metadata)):
                    self._versions = (version,)
                    return answer
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.NOT_FOUND:
                    return reflection_pb2.ServerReflectionResponse()
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    # The connection may have been dropped in silence.
                    self._channel.close()
                    self._channel = self._settings.channel(grpc)
                if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                    fix = _FIXES.get(error.code(), "or use `descriptor_set`")
                    if error.code() in _REFUSALS and credentials_in(self._settings.metadata):
                        fix = _NO_USER
                    said = f"{error.code().name}: {error.details()}"
                    raise Unusable(
                        f"cannot ask the service at {where} what it offers ({said}); {fix}"
                    ) from None
        raise Unusable(f"the service at {where} has no reflection; turn that on, or give a `descriptor_set`")
