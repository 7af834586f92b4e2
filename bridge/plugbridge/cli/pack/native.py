"""Tells machine code from its first bytes, so that no build is labelled for a platform that cannot run it."""

from pathlib import Path

_ELF_MACHINES = {
    3: "i686",
    21: "ppc64le",
    22: "s390x",
    40: "armv7l",
    62: "x86_64",
    183: "aarch64",
    243: "riscv64",
}
_MACH_MACHINES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
# A Java class begins as a universal binary does. Its version, from 45 up, is where that has a count.
_FIRST_JAVA_VERSION = 45
# Enough for the signature of a Windows program, which follows a stub.
_HEAD_BYTES = 1024


def platform_of(file: Path) -> str:
    """Such as "linux-x86_64"; only the system if the machine is unknown; empty if it is not machine code."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"\x7fELF"):
        number = int.from_bytes(head[18:20], "big" if head[5:6] == b"\2" else "little")
        return f"linux-{_ELF_MACHINES.get(number, '')}".rstrip("-")
    if head.startswith(b"\xcf\xfa\xed\xfe"):
        return f"darwin-{_MACH_MACHINES.get(int.from_bytes(head[4:8], 'little'), '')}".rstrip("-")
    if head.startswith(b"\xca\xfe\xba\xbe") and int.from_bytes(head[4:8], "big") < _FIRST_JAVA_VERSION:
        return "darwin"
    if head.startswith(b"MZ") and head[int.from_bytes(head[60:64], "little") :].startswith(b"PE\0\0"):
        return "win32"
    return ""
