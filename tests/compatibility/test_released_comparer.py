"""The comparison with a release notices planted faults, and lets additions pass."""

import click
import pytest
from released import commands, interface, names, snapshots
from released.compare import breaks

import paddlekit as pdx


def function(parameters):
    return {"f": {"parameters": names.parameters(eval(f"lambda {parameters}: None"))}}


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        ("a, b=1", "a", "`b` is no longer parameter 2"),
        ("a, b", "b, a", "`a` is no longer parameter 1"),
        ("a, b=1", "a, c=1", "`b` can't be passed by name"),
        ("a, b=1", "a, new=0, b=1", "`b` is no longer parameter 2"),
        ("a, b=1", "a, *, b=1", "`b` is no longer parameter 2"),
        ("a", "a, /", "`a` can't be passed by name"),
        ("*, a=1", "**rest", "`a` can't be passed by name"),
        ("a=1", "a=2", "was 1, and is 2"),
        ("a=[1, 2]", "a=[1, 3]", "was [1, 2], and is [1, 3]"),
        ("a=None", "a", "was None, and is gone"),
        ("a=1, /", "b=2, /", "was 1, and is 2"),
        ("a", "a, new", "`new` is new and required"),
        ("a", "a, *, new", "`new` is new and required"),
        ("a, **rest", "a", "no longer takes **"),
        ("*rest", "", "no longer takes *"),
        ("a, *rest", "a, new=0, *rest", "takes what went to *"),
    ],
)
def test_a_changed_signature_fails(before, after, fault):
    assert fault in "\n".join(breaks(function(before), function(after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a, b=1", "a, b=1, new=0, *rest, other=0, **more"),
        ("a", "a=1"),
        ("*, a=1, b=2", "*, b=2, new=0, a=1"),
        ("a, *, b=1", "a, b=1"),
        ("a, /", "b"),
        ("a=[1, 2], **rest", "a=(1, 2), **others"),
    ],
)
def test_a_wider_signature_passes(before, after):
    assert breaks(function(before), function(after)) == []


def command(*parameters):
    return commands.describe_command("run", click.Command("run", params=list(parameters)))


def option(spellings="--size -s", **changes):
    return click.Option(spellings.split(), **{"type": click.IntRange(1, 9), **changes})


def choice(*choices, **settings):
    return option(type=click.Choice(choices, **settings))


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        ([option()], [], "--size: it is gone"),
        ([option()], [option("--size")], "-s: it is gone"),
        ([option()], [option("--size"), option("--seed -s")], "its spellings lack"),
        ([option()], [option(default=3)], "was None, and is 3"),
        ([option()], [option(required=True)], "has become required"),
        ([option()], [option(), option("--new", required=True)], "is new and required"),
        ([option()], [option(), click.Argument(["new"])], "<1>: it is new and required"),
        ([option()], [option(type=click.IntRange(2, 9))], "under 2"),
        ([option()], [option(type=click.IntRange(1, 8))], "over 8"),
        ([option(type=float)], [option(type=int)], "was 'number'"),
        ([option(multiple=True)], [option()], "`repeats`"),
        ([option(envvar="SIZE")], [option()], "`variable`"),
        ([choice("a", "b")], [choice("a")], "lack ['b']"),
        ([option(type=str, help="a, b or c.")], [choice("a", "b")], "lack ['c']"),
        ([choice("a", case_sensitive=False)], [choice("a")], "`any_case`"),
        ([click.Option(["--a/--no-a"])], [click.Option(["--a"], is_flag=True)], "['--no-a']"),
    ],
)
def test_a_changed_option_fails(before, after, fault):
    assert fault in "\n".join(breaks(command(*before), command(*after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([option("--size")], [option(), option("--new"), click.Argument(["a"], required=False)]),
        ([option(required=True)], [option(type=int)]),
        ([choice("a")], [choice("b", "a", case_sensitive=False)]),
    ],
)
def test_a_wider_command_passes(before, after):
    assert breaks(command(*before), command(*after)) == []


def test_a_new_command_may_require_things():
    added = commands.describe_command("new", click.Command("new", params=[click.Argument(["a"])]))
    assert breaks(command(), {**command(), **added}) == []


def test_faults_planted_in_the_package_are_found(monkeypatch):
    wanted = ["errors", "errors.DataError", "utils", "utils.seconds_to_hms", "Hook"]
    wanted += ["Hook.after_epoch", "Hook.every_rank", "Hook.state_dict", "cls", "cls.transforms"]
    wanted += ["cls.transforms.CenterCrop", "cls.transforms.CenterCrop.crop_size"]
    wanted = [f"paddlekit.{name}" for name in wanted]
    before = interface.describe(wanted)
    monkeypatch.setattr(pdx.errors, "DataError", type("DataError", (Exception,), {}))
    monkeypatch.setattr(pdx.utils, "__all__", [])
    monkeypatch.delattr(pdx.Hook, "after_epoch")
    monkeypatch.setattr(pdx.Hook, "every_rank", True)
    monkeypatch.setattr(pdx.Hook, "state_dict", property(dict))
    monkeypatch.setattr(pdx.cls.transforms.CenterCrop, "__init__", lambda self, crop_size=224: None)
    found = {line.partition(":")[0] for line in breaks(before, interface.describe(wanted))}
    assert found == {wanted[position] for position in (1, 3, 5, 6, 7, 11)}


def test_shared_members_are_stored_once_and_read_back(tmp_path):
    snapshot = {}
    for name, members in {"A": "abcd", "B": "abcde", "C": "abc"}.items():
        snapshot[name] = {"kind": "class"}
        snapshot.update({f"{name}.{member}": {"value": member} for member in members})
    snapshot["B.d"] = {"value": "its own"}
    snapshots.write(tmp_path / "file", snapshot)
    assert snapshots.read(tmp_path / "file") == snapshot
    assert b"B.a" not in (tmp_path / "file").read_bytes()
