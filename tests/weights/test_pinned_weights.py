import dataclasses
import hashlib
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

import paddlekit as pdx
from paddlekit.errors import DownloadError, ModelError
from paddlekit.tasks.zoo import model_classes

PINNED, LATER = "1" * 40, "2" * 40
CONTENT = b"the published bytes"
HUB_RECORDS = {
    record.repository: record
    for model in model_classes().values()
    for record in model.weights.values()
    if record.host is None
}


class _Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision = self.path.split("/")[4]
        self.server.asked.append(revision)
        commit = self.server.main if revision == "main" else revision
        content = self.server.commits.get(commit)
        self.send_response(404 if content is None else 200)
        if content is not None:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub on loopback whose main branch has moved on to other weights, and empty caches."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Hub)
    server.commits, server.main, server.asked = {PINNED: CONTENT, LATER: b"others"}, LATER, []
    url = f"http://127.0.0.1:{server.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(constants, name, 10)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", os.name == "nt", raising=False)
    monkeypatch.setattr(pdx, "pretrain_dir", "own")
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.fixture
def record():
    pin = {"revision": PINNED, "sha256": hashlib.sha256(CONTENT).hexdigest()}
    return dataclasses.replace(HUB_RECORDS["timm/resnet18.a1_in1k"], **pin)


def test_every_record_on_the_hub_is_pinned():
    assert len(HUB_RECORDS) >= 3
    never_fetched = [name for name in HUB_RECORDS if "/dfine-" in name]  # so no hash is known
    assert len(never_fetched) == 3
    for record in (HUB_RECORDS[name] for name in HUB_RECORDS.keys() - never_fetched):
        assert re.search(r"/resolve/[0-9a-f]{40}/", record.address)
        assert re.fullmatch(r"[0-9a-f]{64}", record.sha256)


def test_the_pinned_commit_is_fetched_once(hub, record):
    hf_hub_download(record.repository, record.file)  # the newer weights, by another program
    assert record.fetch().read_bytes() == CONTENT
    hub.asked.clear()
    assert record.fetch().read_bytes() == CONTENT and not hub.asked


@pytest.mark.parametrize("commit", [PINNED, LATER])
@pytest.mark.parametrize("cache", [None, "own/hub"])
def test_a_file_that_was_cached_from_main_serves_offline(commit, cache, hub, record, monkeypatch):
    hub.commits, hub.main = {commit: CONTENT}, commit
    hf_hub_download(record.repository, record.file, cache_dir=cache)
    hub.asked.clear()
    monkeypatch.setenv("PADDLEKIT_OFFLINE", "1")
    assert record.fetch().read_bytes() == CONTENT and not hub.asked


def test_a_mirror_of_main_alone_must_have_the_same_bytes(hub, record):
    del hub.commits[PINNED]
    with pytest.raises(ModelError, match="its SHA-256 is"):
        record.fetch()
    hub.commits, hub.main = {"3" * 40: CONTENT}, "3" * 40
    assert record.fetch().read_bytes() == CONTENT


def test_deleting_the_file_that_the_error_names_is_the_cure(hub, record):
    record.fetch().write_bytes(b"damaged")
    with pytest.raises(ModelError, match="Delete it and try again") as caught:
        record.fetch()
    assert not isinstance(caught.value, DownloadError)
    Path(str(caught.value).partition(" is not the published")[0]).unlink()
    assert record.fetch().read_bytes() == CONTENT


def test_a_stopped_download_goes_on_in_the_next_call(hub, record, monkeypatch):
    record, half, ranges = dataclasses.replace(record, resumable=True), len(CONTENT) // 2, []

    def send_rest(self):
        ranges.append(self.headers["Range"])
        self.send_response(206)
        self.send_header("Content-Length", len(CONTENT) - half)
        self.end_headers()
        self.wfile.write(CONTENT[half:])

    def stop(url, file, **options):
        file.write(CONTENT[:half])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("huggingface_hub.file_download.http_get", stop)
        record.fetch()
    assert not record.manual_path.exists()
    monkeypatch.setattr(_Hub, "do_GET", send_rest)
    assert record.fetch().read_bytes() == CONTENT and ranges == [f"bytes={half}-"]


def test_a_resumable_download_keeps_no_wrong_bytes(hub, record):
    record = dataclasses.replace(record, resumable=True)
    del hub.commits[PINNED]
    with pytest.raises(DownloadError, match="its SHA-256 is"):
        record.fetch()
    hub.commits[LATER] = CONTENT
    assert record.fetch().read_bytes() == CONTENT


def test_a_download_from_another_host_is_checked(mirror, record):
    record = dataclasses.replace(record, host="https://host.invalid")
    (mirror.root / "host.invalid").mkdir()
    (mirror.root / "host.invalid" / record.file).write_bytes(b"others")
    with pytest.raises(DownloadError, match="its SHA-256 is"):
        record.fetch()
    assert not record.manual_path.exists()


def test_the_real_file_is_checked_where_a_user_put_it(monkeypatch):
    record = HUB_RECORDS["timm/resnet18.a1_in1k"]
    real = record.fetch()
    monkeypatch.setattr(pdx, "pretrain_dir", "own")
    record.manual_path.parent.mkdir(parents=True)
    shutil.copyfile(real, record.manual_path)
    assert record.load()
    with record.manual_path.open("r+b") as file:
        file.seek(10**6)
        file.write(b"\0\0\0\0")
    with pytest.raises(ModelError, match=r"model\.safetensors is not the published timm/resnet18"):
        record.load()
