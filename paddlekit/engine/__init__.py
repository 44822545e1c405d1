"""Training, for every task: settings, the loop, hooks, checkpoints and ranks."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
