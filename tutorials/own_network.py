"""Train and export a network of your own, with a hook that joins the training loop.

python own_network.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

from paddle import nn

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes


class SmallNet(pdx.cls.BaseClassifier):
    # The arguments go into model.yml, so they must be plain data.
    def __init__(self, num_classes: int, width: int = 16) -> None:
        super().__init__(num_classes)
        self.width = width

    def build_net(self) -> nn.Layer:
        """Any layer that turns [N, 3, H, W] images into [N, num_classes] logits."""
        layers, channels = [], 3
        for width in (self.width, 2 * self.width, 4 * self.width):
            layers += [nn.Conv2D(channels, width, 3, 2, 1), nn.BatchNorm2D(width), nn.ReLU()]
            channels = width
        head = [nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(channels, self.num_classes)]
        return nn.Sequential(*layers, *head)


class StopWhenPerfect(pdx.Hook):
    def after_evaluation(self, trainer, metrics, details) -> None:
        if metrics["acc1"] == 1:
            trainer.request_stop()


data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes")
model = pdx.train(
    data,
    SmallNet,
    epochs=20,
    image_size=48,
    learning_rate=0.01,
    pretrain_weights=None,
    callbacks=[StopWhenPerfect()],
    save_dir="output/small_net",
)

# The export needs neither this class nor Paddle.
model.export_onnx_model("output/small_net_onnx")
predictor = pdx.deploy.Predictor("output/small_net_onnx", use_gpu=False)
print(predictor.predict(pdx.datasets.load(data, "val").file_list[-1][0]))
