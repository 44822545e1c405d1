"""A snapshot maps each name to its facts. In the file, similar classes share their members."""

import yaml

_HEADING = "# Written by tests/pin_release.py from the commit that names this folder. Never edit.\n"
_SHARED = "other_members_as"


def _members(snapshot, name):
    start = f"{name}."
    return {key.removeprefix(start): snapshot[key] for key in snapshot if key.startswith(start)}


def write(path, snapshot):
    packed, earlier = dict(snapshot), {}
    for name in (name for name, facts in snapshot.items() if facts.get("kind") == "class"):
        own = _members(snapshot, name)
        alike = {
            other: [key for key in theirs if own[key] == theirs[key]]
            for other, theirs in earlier.items()
            if theirs.keys() <= own.keys()
        }
        nearest = max(alike, key=lambda other: len(alike[other]), default=None)
        if nearest and len(alike[nearest]) > 2:
            packed[name] = {**snapshot[name], _SHARED: nearest}
            for key in alike[nearest]:
                del packed[f"{name}.{key}"]
        earlier[name] = own
    style = {"default_flow_style": None, "sort_keys": False, "width": 92}
    # One by one, or YAML would write equal facts as references.
    entries = [yaml.safe_dump({name: facts}, **style) for name, facts in packed.items()]
    path.write_bytes("".join([_HEADING, *entries]).encode())


def read(path):
    snapshot = yaml.safe_load(path.read_text(encoding="utf-8"))
    for name, facts in list(snapshot.items()):
        if other := facts.pop(_SHARED, None):
            for key, shared in _members(snapshot, other).items():
                snapshot.setdefault(f"{name}.{key}", shared)
    return snapshot
