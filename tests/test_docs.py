"""The manual's snippets run, its links lead somewhere, and its reference is current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import sam_support
from backbone_support import ShallowClassifier
from boards_support import write_boards
from pair_support import write_pairs
from pose_support import generate_few_fish
from support import TESTS

import paddlekit as pdx
from paddlekit import cli, tasks
from paddlekit.io.imaging.images import find_images, read_image, write_image
from paddlekit.tasks.det.tuned_recipe import TunedDetectionRecipe
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.seg.recipe import CropRecipe, FrozenSegmentationRecipe

ROOT = TESTS.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/*.md"))]
CHINESE = ROOT / "README.zh.md"
# These install, build, listen or need other machines, and have tests of their own.
OTHER_PROGRAMS = ("pip ", "make ", "apt ", "cmake ", "build/", "curl ", "visualdl ", "export ")
OTHER_PROGRAMS += ("python -m paddle.distributed.launch ", "python benchmarks/peers.py")
ONLY_PARSED = ("demo", "serve", "selftest")


def snippets(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory, shapes):
    """What a reader has after the README's steps."""
    folder = tmp_path_factory.mktemp("reader")
    options = {"epochs": 1, "pretrain_weights": None, "save_optimizer": False}
    pdx.train(shapes, ShallowClassifier, save_dir=folder / "output", **options).export_onnx_model(
        folder / "exported"
    )
    return folder


def run_command(line, is_trained=False):
    if line.startswith(OTHER_PROGRAMS):
        return
    program, name, *arguments = shlex.split(line, comments=True)
    assert program == "paddlekit", f"Run {line!r} here, or list it as another program's."
    is_fetched = arguments[:1] in [[model] for model in (*tasks.published_names(), "OWLViT")]
    if name in ONLY_PARSED or is_fetched or "--find" in arguments:
        # A command keeps the help option of its first context, so that must be the real one.
        settings = cli.paddlekit.context_settings
        cli.paddlekit.commands[name].make_context(name, arguments, **settings)
    else:
        may_fail_a_gate = "--require" in arguments and not is_trained
        assert cli.main([name, *arguments]) in (0, int(may_fail_a_gate)), line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page) and page != CHINESE], ids=name_of
)
def test_snippets(page, request, monkeypatch, shapes, scenes, label_maps, narrow_dinov2):
    for recipe in (Recipe, TunedDetectionRecipe, FrozenSegmentationRecipe, CropRecipe):
        monkeypatch.setattr(recipe, "epochs", lambda self, steps, size: 1)
    monkeypatch.setattr("paddlekit.workflows.outcome._was_cut_short", lambda plan: True)
    folders = {"my_photos": shapes, "new_photos": shapes / "circle", "my_masks": label_maps}
    folders.update(my_boxes=scenes, my_data=scenes if page.stem == "data" else shapes)
    for name, source in folders.items():
        shutil.copytree(source, name, ignore=shutil.ignore_patterns("*_list.txt"))
    for name, task in {"my_parts": "anomaly", "my_ships": "obb", "my_shop": "recognition"}.items():
        if name in page.read_text("utf-8"):
            tasks.named(task).data.generate(Path(name))
            for file in sorted(Path(name).glob("train/*/train_*.*")):
                if int(file.stem[-3:]) > 5:
                    file.unlink()
    if "my_fish" in page.read_text("utf-8"):
        generate_few_fish("my_fish", 6, 3)
    if "SAM" in page.read_text("utf-8"):
        sam_support.stand_in(monkeypatch)
    if "my_pairs" in page.read_text("utf-8"):
        write_pairs("my_pairs", 8)
    if "my_boards" in page.read_text("utf-8"):
        write_boards("my_boards", ["burn", "solder"], {"train": 4, "val": 1, "test": 1})
        write_boards("new_boards", ["rust"], {"train": 2, "val": 1, "test": 1})
    if "new_boxes" in page.read_text("utf-8"):
        shutil.copytree("my_boxes", "new_boxes", ignore=shutil.ignore_patterns("labels.txt"))
        for file in Path("new_boxes").rglob("*.xml"):
            file.write_text(re.sub("<name>.*?</name>", "<name>dent</name>", file.read_text()))
    for name in ("photo.jpg", "aerial.jpg", "scene.tif"):
        write_image(Path(name), read_image(find_images(scenes)[0]))
    code = "".join(text for _, text in snippets(page))
    if re.search("output/|exported", code) and "paddlekit train" not in code:
        shutil.copytree(request.getfixturevalue("earlier_run"), ".", dirs_exist_ok=True)
    names = {"pdx": pdx}
    for language, text in snippets(page):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if line.strip() and not line.startswith("#"):
                run_command(line)


@pytest.mark.slow
def test_the_inspection_job_passes_its_gate():
    write_boards("my_boards", ["burn", "solder"], {"train": 12, "val": 12, "test": 8})
    write_boards("new_boards", ["rust"], {"train": 6, "val": 4, "test": 2})
    for _, text in snippets(ROOT / "docs/inspect.md"):
        for line in text.splitlines():
            run_command(line, is_trained=True)
    assert pdx.load_model("second/best_model").labels == ["burn", "solder", "rust"]
    assert pdx.load_model("release").card.windows


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "Run `make reference`."


def test_the_chinese_readme_has_the_same_commands():
    def code(page):
        return [re.sub(r" *#.*", "", text) for _, text in snippets(page)]

    assert code(CHINESE) == code(ROOT / "README.md")
