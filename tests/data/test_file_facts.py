"""What is measured of many files: on all cores, once, and never of a file's earlier content."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.splits import copies, file_facts, look_alikes, memory, neighbours, thumbnails
from paddlekit.io.imaging import headers
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.io.storage import caches
from paddlekit.io.storage.home import cache_folder

TABLES = memory._DIGESTS, copies._PROBES, thumbnails._GLANCES
needs_cache = pytest.mark.skipif(os.name == "nt", reason="Windows keeps nothing between runs")


def pixels(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8), (48, 32))


def fill(root="data", suffix="bmp"):
    paths = [Path(root, ("cat", "dog")[n % 2], f"p{n}.{suffix}") for n in range(12)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels(number))
    return paths


@pytest.fixture
def new_run(monkeypatch, tmp_path):
    """Makes twelve files a large set. A call forgets the earlier run, and lists what is read."""
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(file_facts, "MANY", 10)
    monkeypatch.setattr(file_facts, "SETTLING_SECONDS", -1)
    monkeypatch.setattr(file_facts.cpu, "usable_cores", lambda: 1)
    measured, measure = [], file_facts.FactTable._measure

    def listing(table, images):
        measured.extend(images)
        return measure(table, images)

    def forget():
        for table in TABLES:
            monkeypatch.setattr(table, "_rows", table._rows[:0])
        measured.clear()
        return measured

    monkeypatch.setattr(file_facts.FactTable, "_measure", listing)
    return forget


def groups():
    found = read_folder("data")
    return len(set(found.photos(found.entries)))


@needs_cache
def test_a_second_run_reads_only_the_file_that_changed(new_run):
    paths = fill()
    assert groups() == 12
    measured = new_run()
    assert groups() == 12 and not measured
    # The new content has the same name, size and date.
    before = paths[2].stat()
    paths[2].write_bytes(paths[4].read_bytes())
    os.utime(paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))
    measured = new_run()
    assert groups() == 11 and paths[2] in measured and set(measured) <= {paths[2], paths[4]}


@needs_cache
def test_kept_groups_follow_the_labels(new_run):
    paths = fill()
    for number, path in enumerate(paths[:6]):  # frames of one scene
        cv2.imwrite(str(path), pixels(0) // 2 + number)
    Path("data/labels.txt").write_text("a\nb")
    counts = []
    for label_of in (lambda number: number % 2, lambda number: number // 6):
        lines = (f"{path.relative_to('data')} {label_of(n)}\n" for n, path in enumerate(paths))
        Path("data/train_list.txt").write_text("".join(lines))
        new_run()
        counts.append(groups())
    assert counts[0] == 7 < counts[1]  # a group that is a whole class is cut into runs


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_file_that_is_damaged_after_a_check_is_named(new_run, suffix):
    paths = fill(suffix=suffix)
    assert pdx.check("data").facts["image_width"]["max"] == 48
    paths[3].write_bytes(paths[3].read_bytes()[:700])
    new_run()
    assert [problem.file for problem in pdx.check("data").errors] == [str(paths[3])]


def test_a_new_sidecar_mask_has_its_image_read_again(new_run):
    paths = fill()
    thumbnails.glances_at(paths)
    Path(f"{paths[0]}.msk").write_bytes(b"")
    measured = new_run()
    thumbnails.glances_at(paths)
    assert paths[0] in measured


def test_files_that_were_just_written_are_not_kept(new_run, monkeypatch):
    monkeypatch.setattr(file_facts, "SETTLING_SECONDS", 60)
    memory.digests_of(fill())
    assert not cache_folder("facts").exists()


@needs_cache
def test_the_cache_is_bounded_and_may_be_damaged_or_blocked(new_run, monkeypatch):
    digests = memory.digests_of(paths := fill())
    (kept,) = cache_folder("facts").glob("*/*")
    monkeypatch.setitem(caches.BOUNDS, "facts", caches._size(kept.parent))
    kept.write_bytes(kept.read_bytes()[:-20])
    new_run()
    assert memory.digests_of(paths) == digests == memory.digests_of(fill("other"))
    assert len(list(cache_folder("facts").iterdir())) == 1 and not kept.exists()
    shutil.rmtree(cache_folder("facts"))
    cache_folder("facts").touch()
    new_run()
    assert memory.digests_of(paths) == digests


def test_processes_measure_as_threads_do(new_run, monkeypatch):
    monkeypatch.setattr(file_facts, "SETTLING_SECONDS", 60)
    paths = [*fill(suffix="jpg"), Path("missing.jpg")]
    expected = thumbnails.glances_at(paths).of("thumbnail")
    new_run()
    monkeypatch.setattr(file_facts.cpu, "usable_cores", lambda: 2)
    monkeypatch.setattr(thumbnails, "read_image", None)  # so this process can't do the work
    assert expected.any() and (thumbnails.glances_at(paths).of("thumbnail") == expected).all()


def test_patterns_that_are_made_on_demand_give_the_same_groups(monkeypatch):
    paths = [Path(f"{name}.bmp") for name in range(90)]
    for number, path in enumerate(paths):
        cv2.imwrite(str(path), pixels(number % 70) // 2 + number // 70)
    monkeypatch.setattr(neighbours, "_BLOCK", 16)
    held = look_alikes.look_alikes(paths, [None] * 90)
    monkeypatch.setattr(look_alikes, "_MOST_PATTERNS_HELD", 0)
    monkeypatch.setattr(neighbours, "_MOST_HELD", 40)
    assert look_alikes.look_alikes(paths, [None] * 90) == held
    assert sorted(held) == [[number, number + 70] for number in range(20)]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_plain_jpegs_size_is_read_from_its_header(mode, progressive):
    image, path, turned = Image.fromarray(pixels(0)).convert(mode), Path("a.jpg"), Image.Exif()
    image.save(path, progressive=progressive)
    assert headers.plain_jpeg_size(data := path.read_bytes()) == (48, 32)
    assert {headers.plain_jpeg_size(data[:end]) for end in range(700)} == {None, (48, 32)}
    turned[headers.ORIENTATION_TAG] = 6
    image.save(path, exif=turned)
    assert size_and_orientation(path) == ((32, 48), 6)


def test_a_limit_on_the_distance_loses_no_neighbour_within_it():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1500, 200)) * np.geomspace(1, 0.1, 200)
    vectors[1000:] = vectors[:500] + rng.normal(size=(500, 200)) * rng.uniform(0, 0.3, (500, 1))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    whole = neighbours.nearest(vectors, None, 1)
    limited = neighbours.nearest(vectors, None, 1, np.full(1500, 0.4))
    is_near = whole.distances <= 0.4
    assert 300 < is_near.sum() < 1000 and np.isinf(limited.distances).sum() > 300
    assert (limited.positions[is_near] == whole.positions[is_near]).all()
