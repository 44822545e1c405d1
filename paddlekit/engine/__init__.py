"""Training, for every task: settings, the loop, hooks, checkpoints and ranks."""

from paddlekit.utils.stack import import_paddle

import_paddle()
