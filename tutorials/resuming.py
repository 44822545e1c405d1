"""Stop a run halfway, and resume it.

python resuming.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=16)


class StopHalfway(pdx.Hook):
    """Stands in for Ctrl-C, or a lost machine."""

    def after_evaluation(self, trainer, metrics, details) -> None:
        trainer.request_stop()


save_dir = "output/resumed"
pdx.train(data, "ResNet18", epochs=2, image_size=48, callbacks=[StopHalfway()], save_dir=save_dir)
model = pdx.train(data, resume=True, save_dir=save_dir)  # all else comes from the checkpoint
print(model.labels, model.card.eval_metrics)
