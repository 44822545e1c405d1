"""What all models share: BaseAPI, their first weights, and the backbones."""

from paddlekit.utils.stack import import_paddle

import_paddle()
