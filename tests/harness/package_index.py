"""An index on loopback, of packages that a test builds. It serves both npm and uv."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.programs import Feed

# A build backend with no requirements. It runs `on_build.py`, and packs the modules that are then beside it.
BACKEND = """
import pathlib, runpy, tomllib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None, editable=False):
    here = pathlib.Path.cwd()
    project = tomllib.loads((here / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    stem = f"{name}-{version}"
    (here / "build").mkdir(exist_ok=True)  # As setuptools does.
    if (here / "on_build.py").exists():
        runpy.run_path("on_build.py")
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        if editable:
            wheel.writestr(f"{name}.pth", str(here))
        for file in [] if editable else here.glob(f"{name}*.py"):
            wheel.write(file, file.name)
        info = f"{stem}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\\n{name} = {name}:main\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return f"{stem}-py3-none-any.whl"

def build_editable(folder, config_settings=None, metadata_directory=None):
    return build_wheel(folder, editable=True)
"""


def python_project(name, version, files):
    """The files of a project that has to be built. Its program is `main` in the module of its name."""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = f'[project]\nname = "{name}"\nversion = "{version}"\n'
    return {"pyproject.toml": system + project, "backend.py": BACKEND, **files}


class Index:
    def __init__(self, port, token):
        self.host = f"127.0.0.1:{port}"
        self.url = f"http://{self.host}"
        self.token = token
        self.pages = {}
        self.asked = Feed()

    def add_node_package(self, name, version, files, **fields):
        manifest = {"name": name, "version": version, **fields}
        archive = _archive("package", {"package.json": json.dumps(manifest), **files})
        self.pages[path := f"/files/{name}-{version}.tgz"] = archive
        digest = base64.b64encode(hashlib.sha512(archive).digest()).decode()
        versions = json.loads(self.pages.get(f"/{name}", "{}")).get("versions", {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path, "integrity": f"sha512-{digest}"}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(listing).encode()

    def add_source(self, name, version, files):
        archive = _archive(f"{name}-{version}", python_project(name, version, files))
        self._add_python_file(name, f"{name}-{version}.tar.gz", archive)

    def add_wheel(self, name, version, module="", needs_python=">=3"):
        info, packed = f"{name}-{version}.dist-info", io.BytesIO()
        with zipfile.ZipFile(packed, "w") as wheel:
            facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", f"{facts}Requires-Python: {needs_python}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
            wheel.writestr(f"{info}/RECORD", "")
            wheel.writestr(f"{name}.py", module)
        self._add_python_file(name, f"{name}-{version}-py3-none-any.whl", packed.getvalue())

    def _add_python_file(self, name, file, content):
        self.pages[f"/files/{file}"] = content
        link = f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>\n'.encode()
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link


@contextmanager
def serving_index(token=None):
    """With a token, it wants that as a bearer's, or as the password of "reader"."""
    accepted = f"Bearer {token}", f"Basic {base64.b64encode(f'reader:{token}'.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.replace("%2f", "/")
            index.asked.add(path)
            status = 200 if path in index.pages else 404
            if token and self.headers["Authorization"] not in accepted:
                status = 401
            body = index.pages[path] if status == 200 else b""
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-cache")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        index = Index(server.server_port, token)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()


def _archive(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()
