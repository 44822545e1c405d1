"""Plays the labelling loop with the true labels as corrections, in `label`'s order and at random.

python benchmarks/labelling_loop.py BCCD_FOLDER WORK_FOLDER [SEED]
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import paddlekit as pdx

STEP, ROUNDS, EPOCHS = 40, 3, 10


def trained(source: Path, rows: list[str], folder: Path, seed: int) -> tuple[Path, float]:
    data = folder / "data"
    shutil.copytree(source, data, copy_function=shutil.copyfile)
    (data / "train_list.txt").write_text("\n".join(rows))
    pdx.train(data, save_dir=folder / "run", epochs=EPOCHS, seed=seed, use_vdl=False)
    best = folder / "run" / "best_model"
    return best, pdx.evaluate(best, source)["bbox_mmap"]


def worth_correcting(model: Path, source: Path, rows: list[str], folder: Path) -> list[str]:
    by_name, pool = {Path(row.split()[0]).name: row for row in rows}, folder / "pool"
    pool.mkdir(parents=True)
    for name, row in by_name.items():
        shutil.copyfile(source / row.split()[0], pool / name)
    drafts = pdx.label(model, pool, folder / "drafts", most=STEP)["drafts"]
    return [by_name[draft["file"]] for draft in drafts]


def main(source: Path, work: Path, seed: int) -> None:
    pdx.log_level = 0
    rows = (source / "train_list.txt").read_text().splitlines()
    rows = np.random.default_rng(seed).permutation(rows).tolist()
    model, score = trained(source, chosen := rows[:STEP], work / "start", seed)
    print(f"{STEP} images: AP {score:.3f}", flush=True)
    for count in range(2 * STEP, (ROUNDS + 1) * STEP, STEP):
        chosen = chosen + worth_correcting(model, source, rows, work / f"label_{count}")
        model, score = trained(source, chosen, work / f"label_{count}", seed)
        _, chance = trained(source, rows[:count], work / f"random_{count}", seed)
        print(
            f"{count} images: AP {score:.3f} in label's order, {chance:.3f} at random", flush=True
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
