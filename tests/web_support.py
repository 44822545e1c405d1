"""Chromium, and the page of deploy/web on loopback with its runtime from npm."""

import contextlib
import functools
import http.server
import shutil
import subprocess
import threading

import pytest
from support import TESTS


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def static_site(parent):
    """Yield the page's address. The runtime is installed once for each `parent` folder."""
    npm = (shutil.which("chromium") and shutil.which("npm")) or pytest.skip("No Chromium or npm")
    folder = shutil.copytree(TESTS.parent / "deploy/web", parent / "web", dirs_exist_ok=True)
    if not (folder / "node_modules").exists():
        subprocess.run([npm, "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    files = functools.partial(_Quiet, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
