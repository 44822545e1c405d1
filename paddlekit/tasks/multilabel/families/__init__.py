"""The multi-label classifiers, a file for each family."""

from paddlekit.utils.stack import import_paddle

import_paddle()
