"""What all models share: BaseAPI, their first weights, and the backbones."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
