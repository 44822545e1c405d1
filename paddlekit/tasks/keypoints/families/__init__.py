"""The models that find keypoints, a file for each family."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
