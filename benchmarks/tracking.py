"""Counts objects in generated scenes, with paddlekit's tracker and with those of `trackers`.

    pip install --no-deps --target rivals trackers   # it would add a second OpenCV otherwise
    pip install supervision rich
    PYTHONPATH=rivals python benchmarks/tracking.py

The scenes are boxes, as a detector would give them, so no network runs. A cell is the count for
the scene and the share of boxes that have their object's id, as means over the seeds. For every
tracker, an object counts once it has had the same id in three frames. The rivals have their default
settings. ByteTrack also runs with the widened boxes that their `BIoU` offers for fast objects.
"""

import argparse
import collections
import time
import warnings

import numpy as np

from paddlekit.errors import DataError
from paddlekit.inference.tracking import Tracker
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.result import ObjectResult

WIDTH, HEIGHT, SIDE = 960, 540, 24


def belt(rng, step, pitch, count=10, start=-0.5):
    """Parts in a row. Steps and places are in the parts' sizes."""
    places = start - np.cumsum(np.r_[0, np.broadcast_to(pitch, count - 1)])
    frames = np.arange((WIDTH / SIDE - places[-1]) / step + 2)
    x = (places + step * frames[:, None]) * SIDE
    return np.stack([x, np.full_like(x, HEIGHT / 2)], axis=2)


def two_lanes(rng):
    right = belt(rng, 2.2, rng.uniform(3, 8, 9))
    return np.hstack([right, (WIDTH, HEIGHT + 2 * SIDE) - right])


def indexing_belt(rng):
    """It moves for six frames and then stands for six."""
    moving = belt(rng, 1.0, 4.0)
    return moving[np.cumsum(np.arange(2 * len(moving) - 12) % 12 < 6)]


def flights(rng, step, count, frames=120):
    """Objects that pass through the picture in all directions."""
    angles, middles = rng.uniform(0, 2 * np.pi, count), rng.uniform(0.25, 0.75, (count, 2))
    speeds = np.c_[np.cos(angles), np.sin(angles)] * step * SIDE * rng.uniform(0.7, 1.3, (count, 1))
    times = np.arange(frames)[:, None] - rng.uniform(10, frames - 10, count)
    return middles * (WIDTH, HEIGHT) + speeds * times[..., None]


def wanderers(rng, count, step=0.15, frames=120):
    """Objects that stay in the picture, on curved paths."""
    phases, rates = rng.uniform(0, 7, (count, 2)), rng.uniform(0.5, 1.5, (count, 2)) * step / 3
    homes = rng.uniform(4 * SIDE, (WIDTH - 4 * SIDE, HEIGHT - 4 * SIDE), (count, 2))
    return homes + 3 * SIDE * np.sin(phases + rates * np.arange(frames)[:, None, None])


def throws(rng, count=10):
    times = np.arange(140)[:, None] - 12 * np.arange(count)
    x, rise = times * rng.uniform(1.2, 2, count) * SIDE, rng.uniform(40, 55, count)
    return np.stack([x, HEIGHT - rise * times + 2 * times**2], axis=2)


def behind_a_post(rng):
    paths = belt(rng, 0.5, rng.uniform(2, 5, 9))
    paths[np.abs(paths[..., 0] - WIDTH / 2) < 3 * SIDE] = np.nan
    return paths


def jolted(rng):
    paths = wanderers(rng, 20, 0.05)
    paths[40:] += 1.5 * SIDE
    return paths


# Each scene's paths, the share of boxes that are missed, and the false alarms in a frame.
SCENES = {
    "Belt, 0.3 sizes a frame": (lambda rng: belt(rng, 0.3, 2.0), 0, 0),
    "Even belt, 1 size a frame, 3 apart": (lambda rng: belt(rng, 1.0, 3.0), 0, 0),
    "Even belt, 1.2 sizes a frame, 2 apart": (lambda rng: belt(rng, 1.2, 2.0), 0, 0),
    "The same, in view from the start": (lambda rng: belt(rng, 1.2, 2.0, start=22), 0, 0),
    "Even belt, 2 sizes a frame, 3 apart": (lambda rng: belt(rng, 2.0, 3.0), 0, 0),
    "Uneven belt, 4 sizes a frame": (lambda rng: belt(rng, 4.0, rng.uniform(2, 9, 9)), 0, 0),
    "Belt that stops and starts": (indexing_belt, 0, 0),
    "Two opposite lanes, 2.2 sizes a frame": (two_lanes, 0.05, 0),
    "Hidden for 12 frames": (behind_a_post, 0, 0),
    "All directions, 0.3 sizes a frame": (lambda rng: flights(rng, 0.3, 30), 0.05, 0),
    "All directions, 2 sizes a frame": (lambda rng: flights(rng, 2.0, 30), 0.05, 0),
    "Thrown in arcs": (throws, 0, 0),
    "Camera jolted": (jolted, 0, 0),
    "Poor detector": (lambda rng: flights(rng, 0.3, 30), 0.2, 0.5),
    "Crowd of 100": (lambda rng: wanderers(rng, 100), 0.05, 0),
}


def detections(rng, paths, missed, false_alarms):
    """Yield each frame's boxes and their true objects. Boxes tremble, and end at the picture."""
    for centres in paths:
        boxes = np.hstack([centres - SIDE / 2, centres + SIDE / 2])
        boxes = (boxes + rng.normal(0, 0.03 * SIDE, boxes.shape)).clip(0, (WIDTH, HEIGHT) * 2)
        is_seen = (boxes[:, 2:] - boxes[:, :2] > SIDE / 3).all(axis=1)
        objects = rng.permutation(np.flatnonzero(is_seen & (rng.random(len(boxes)) >= missed)))
        corners = rng.uniform(0, (WIDTH, HEIGHT), (rng.poisson(false_alarms), 2))
        alarms = np.hstack([corners, corners + rng.uniform(0.5, 2, corners.shape) * SIDE])
        yield np.vstack([boxes[objects], alarms]), np.append(objects, [-1] * len(alarms))


def ours():
    tracker, names = Tracker(25), np.array(["part"])

    def ids(boxes):
        found = Instances(np.float32(boxes), np.zeros(len(boxes), int), scores=np.ones(len(boxes)))
        return tracker(ObjectResult(names=names, size=(WIDTH, HEIGHT), _objects=found)).track_ids

    return ids


def rivals():
    import supervision
    import trackers

    def adapted(kind, **options):
        def make():
            tracker = kind(**options)

            def ids(boxes):
                rows = np.arange(len(boxes))
                given = supervision.Detections(boxes, None, np.ones(len(boxes)), rows * 0)
                given.data["row"] = rows
                found, numbers = tracker.update(given), np.full(len(boxes), -1)
                if len(found):
                    numbers[found.data["row"]] = found.tracker_id
                return numbers

            return ids

        return make

    return {
        "ByteTrack": adapted(trackers.ByteTrackTracker),
        "OC-SORT": adapted(trackers.OCSORTTracker),
        "C-BIoU": adapted(trackers.CBIoUTracker),
        "ByteTrack, BIoU 2": adapted(trackers.ByteTrackTracker, iou=trackers.BIoU(2.0)),
    }


def measure(track, frames):
    """The count, the share of boxes that have their object's main id, and the CPU time a frame."""
    start = time.process_time()
    ids = np.concatenate([track(boxes) for boxes, _ in frames]).tolist()
    spent = (time.process_time() - start) / len(frames)
    objects = np.concatenate([truth for _, truth in frames]).tolist()
    count = sum(n >= 3 for number, n in collections.Counter(ids).items() if number >= 0)
    right, used = 0, set()
    for (truth, number), n in collections.Counter(zip(objects, ids, strict=True)).most_common():
        if min(truth, number) >= 0 and used.isdisjoint({("object", truth), ("id", number)}):
            used |= {("object", truth), ("id", number)}
            right += n
    return count, right / sum(truth >= 0 for truth in objects), spent


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--alone", action="store_true", help="Leave out the rivals.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    makers = {"paddlekit": ours, **({} if options.alone else rivals())}
    print(f"| Scene | Objects | {' | '.join(makers)} |\n{'|---' * (len(makers) + 2)}|")
    for name, (paths_of, *faults) in SCENES.items():
        runs = [list(detections(r := np.random.default_rng(seed), paths_of(r), *faults))
                for seed in options.seeds]  # fmt: skip
        cells, times = [], []
        for make in makers.values():
            try:
                count, right, spent = np.mean([measure(make(), run) for run in runs], axis=0)
                cells.append(f"{count:.3g} ({right:.0%})")
            except DataError:
                cells.append("stops")
                spent = np.nan
            times.append(f"{1000 * spent:.1f}")
        truth = np.mean([len({n for _, own in run for n in own.tolist()} - {-1}) for run in runs])
        print(f"| {name} | {truth:.3g} | {' | '.join(cells)} |", flush=True)
    print(f"| The crowd's CPU time, ms a frame | | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
