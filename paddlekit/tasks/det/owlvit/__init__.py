"""OWL-ViT (Minderer et al., 2022), which finds objects by their names or by examples."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
