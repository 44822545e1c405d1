"""Generated photos of boards, whose defects are too small to survive shrinking."""

from pathlib import Path

import cv2
import numpy as np

WIDTH, HEIGHT = 1200, 400
COLOURS = {"burn": (20, 20, 20), "solder": (220, 220, 220), "rust": (30, 70, 190)}


def write_boards(folder, names, counts):
    """`counts` has the number of photos in each split. Every fourth board is good."""
    rng = np.random.default_rng(len(names))
    for split, count in counts.items():
        for part in ("images", "labels"):
            Path(folder, part, split).mkdir(parents=True)
        for number in range(count):
            shades = rng.integers(0, 50, (8, 24, 1), np.uint8) + np.uint8([30, 80, 20])
            photo, rows = cv2.resize(shades, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST), []
            for place in range(0 if number % 4 == 3 else 6):
                x, y = int(200 * place + rng.integers(20, 180)), int(rng.integers(20, HEIGHT - 20))
                cv2.circle(photo, (x, y), 10, COLOURS[names[place % len(names)]], -1)
                box = np.divide([x + 0.5, y + 0.5, 21, 21], (WIDTH, HEIGHT) * 2)
                rows.append(" ".join(map(str, [place % len(names), *box])))
            cv2.imwrite(f"{folder}/images/{split}/{split}_{number}.jpg", photo)
            Path(folder, "labels", split, f"{split}_{number}.txt").write_text("\n".join(rows))
    Path(folder, "classes.txt").write_text("\n".join(names))
