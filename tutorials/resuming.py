"""Stop a run on two devices halfway, and resume it. Without GPUs, the devices are CPU cores.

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


run = {"devices": 2, "save_dir": "output/resumed"}
pdx.train(data, "ResNet18", epochs=2, image_size=48, callbacks=[StopHalfway()], **run)
model = pdx.train(data, resume=True, **run)  # the model and all settings come from the checkpoint
print(model.labels, model.card.eval_metrics)
