"""Reads a package's bytes from its source, which is a path or an HTTPS URL.

A URL may hold a password or a signed query, and a redirect may repeat it. So no error quotes a library's
text about a request or an answer.
"""

import os
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from plugbridge.packages.format import BadPackage
from plugbridge.packages.progress import Progress
from plugbridge_kit._common.logfmt import one_line

if TYPE_CHECKING:
    import httpx2

MIB = 1024 * 1024
# Of the zip itself. It bounds the disk that a source can fill before its hash is known.
MAX_PACKAGE_BYTES = 1024 * MIB
# A server that sends nothing for this long has stalled.
STALL_SECONDS = 30.0
# A server that sends a byte now and then must not hold a fetch for ever. The largest package needs 300 kB/s.
MAX_DOWNLOAD_SECONDS = 3600.0
# Release pages redirect once or twice, to their storage.
MAX_REDIRECTS = 10


def shown(source: str) -> str:
    """For a log or an error: without a URL's credentials, query or fragment."""
    if not _is_url(source):
        return one_line(source)
    url = urlsplit(source)
    return one_line(f"https://{url.netloc.rpartition('@')[2]}{url.path}")


def chunks_of(source: str, progress: Progress) -> Generator[bytes, None, None]:
    """Raises BadPackage."""
    size = 0
    with closing(_downloaded(source, progress) if _is_url(source) else _read(Path(source))) as chunks:
        for chunk in chunks:
            if not size:
                _check_start(chunk)
            size += len(chunk)
            _check_size(size)
            yield chunk
    if not size:
        raise BadPackage("is empty")


def _is_url(source: str) -> bool:
    return source.lower().startswith("https://")


def _check_start(chunk: bytes) -> None:
    if chunk.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise BadPackage("is a web page, and not a zip; give the address of the file itself, with no sign-in")
    if not b"PK".startswith(chunk[:2]):
        raise BadPackage("is not a zip, so it is not a package")


def _check_size(size: int) -> None:
    if size > MAX_PACKAGE_BYTES:
        raise BadPackage(f"is larger than the limit of {MAX_PACKAGE_BYTES // MIB} MiB")


def _read(path: Path) -> Generator[bytes, None, None]:
    try:
        # Opening a pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise BadPackage("is not a regular file")
            _check_size(status.st_size)
            while chunk := file.read(MIB):
                yield chunk
    except IsADirectoryError:
        raise BadPackage("is a folder; `plugbridge pack` makes a package of one") from None
    except OSError as error:
        raise BadPackage(f"cannot be read: {error.strerror}") from None


def _downloaded(url: str, progress: Progress) -> Generator[bytes, None, None]:
    deadline = time.monotonic() + MAX_DOWNLOAD_SECONDS
    with _explaining(), _client() as client, closing(_followed(client, url)) as response:
        length = response.headers.get("content-length", "")
        size = int(length) if length.isdecimal() else None
        _check_size(size or 0)
        with progress(shown(url), size) as update:
            for chunk in response.iter_raw():
                if time.monotonic() > deadline:
                    raise _failure(f"it took more than the limit of {MAX_DOWNLOAD_SECONDS:g} s")
                update(response.num_bytes_downloaded)
                yield chunk


def _client() -> "httpx2.Client":
    import httpx2

    try:
        # The hash is of the file's own bytes, and nothing is inflated before it has been checked.
        return httpx2.Client(timeout=STALL_SECONDS, headers={"accept-encoding": "identity"})
    except OSError as error:
        raise _failure(f"the certificates in SSL_CERT_FILE cannot be read: {error.strerror}") from None
    except (ValueError, ImportError, httpx2.InvalidURL):
        raise _failure("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// URL") from None


def _followed(client: "httpx2.Client", url: str) -> "httpx2.Response":
    """httpx2 keeps the credentials from another origin, but would follow a redirect to plain HTTP."""
    import httpx2

    request = client.build_request("GET", url)
    for _ in range(MAX_REDIRECTS + 1):
        response = client.send(request, stream=True)
        if response.status_code == httpx2.codes.OK:
            return response
        response.close()
        if response.next_request is None:
            status = response.status_code
            raise _failure(f"the server answered {status} {httpx2.codes.get_reason_phrase(status)}".strip())
        request = response.next_request
        if request.url.scheme != "https":
            raise _failure("the server redirects to plain HTTP, or to another address that is not https://")
    raise _failure(f"the server redirects more than {MAX_REDIRECTS} times")


@contextmanager
def _explaining() -> Iterator[None]:
    import httpx2

    try:
        yield
    except httpx2.TimeoutException:
        raise _failure(f"the server sent nothing for {STALL_SECONDS:g} s") from None
    except httpx2.ProxyError:
        raise _failure("the proxy refused to connect to its server") from None
    except httpx2.ConnectError as error:  # This text is the system's, or OpenSSL's.
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        hint = "; for a private authority, set SSL_CERT_FILE" if is_untrusted else ""
        raise _failure(f"{one_line(str(error))}{hint}") from None
    except httpx2.HTTPError:
        raise _failure("the server's answer was cut off, or was not valid HTTP") from None
    except (httpx2.InvalidURL, UnicodeError):
        raise _failure("its URL, or one that it redirects to, is not valid") from None


def _failure(reason: str) -> BadPackage:
    return BadPackage(f"could not be downloaded: {reason}")
