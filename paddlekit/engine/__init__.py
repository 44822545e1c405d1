"""Training, for every task: the resolver, the loop, hooks, checkpoints and ranks."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
