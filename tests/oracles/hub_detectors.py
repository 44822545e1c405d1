"""Run as a script beside transformers: saves what its DETR or D-FINE gives for images.npy.

The objects are in truth.npz, as centres and sizes. D-FINE's values are its authors' configs'.
"""

import importlib
import sys
from unittest.mock import MagicMock

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.loss.loss_d_fine import DFineLoss
from transformers.models.d_fine import modeling_d_fine

B0 = {
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3] * 4,
}
B2 = {
    "stem_channels": [3, 24, 32],
    "stage_in_channels": [32, 96, 384, 768],
    "stage_mid_channels": [32, 64, 128, 256],
    "stage_out_channels": [96, 384, 768, 1536],
    "stage_num_blocks": [1, 1, 3, 1],
    "stage_numb_of_layers": [4] * 4,
}
# The backbone, width, expansion, depth, layers and points.
SIZES = {
    "N": (B0, 128, 0.34, 0.5, 3, [6, 6]),
    "S": (B0, 256, 0.5, 0.34, 3, [3, 6, 3]),
    "M": (B2, 256, 1.0, 0.67, 4, [3, 6, 3]),
}


def dfine_network(size, classes=5):
    stages, width, expansion, depth, layers, points = SIZES[size]
    levels, channels = len(points), stages["stage_out_channels"]
    backbone = transformers.HGNetV2Config(
        **stages,
        hidden_sizes=channels,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4][-levels:],
    )
    config = transformers.DFineConfig(
        backbone_config=backbone,
        num_labels=classes,
        freeze_backbone_batch_norms=False,
        tie_word_embeddings=False,
        encoder_in_channels=channels[-levels:],
        feat_strides=[8, 16, 32][-levels:],
        encode_proj_layers=[levels - 1],
        encoder_hidden_dim=width,
        encoder_ffn_dim=4 * width,
        hidden_expansion=expansion,
        depth_mult=depth,
        d_model=width,
        decoder_in_channels=[width] * levels,
        decoder_ffn_dim=4 * width,
        num_feature_levels=levels,
        decoder_layers=layers,
        decoder_n_points=points,
    )
    return transformers.DFineForObjectDetection(config)


def labels():
    truth = np.load("truth.npz")
    return [
        {
            "boxes": torch.tensor(truth[f"boxes{n}"]),
            "class_labels": torch.tensor(truth[f"classes{n}"]),
        }
        for n in range(2)
    ]


def calibrate(network, images):
    """No tensor is left at zero or one, and BatchNorm gets the statistics of the images."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.normal_(0, 0.5 * layer.in_features**-0.5)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.bias += 1
    for values in network.parameters():
        if values.ndim == 1 and values.requires_grad:
            values += torch.randn_like(values) * 0.1
    network.train()(images)


def dfine_loss(network, images):
    """transformers' own criterion. Its wrapper pairs each layer's boxes with the next layer's
    distributions; here each has its own, as in D-FINE's repository."""
    make_hints, noisy = modeling_d_fine.get_contrastive_denoising_training_group, {}

    def noted(**arguments):
        embed = arguments["class_embed"]
        arguments["class_embed"] = lambda ids: embed(noisy.setdefault("noisy_classes", ids.long()))
        hints = make_hints(**arguments)
        noisy["noisy_boxes"] = hints[1].sigmoid()
        return hints

    modeling_d_fine.get_contrastive_denoising_training_group = noted
    found = network.train().model(images, labels=labels())

    def stages(rows):
        logits, boxes = found.intermediate_logits, found.intermediate_reference_points.clamp(0, 1)
        corners = found.intermediate_predicted_corners[:, :, rows]
        parts = [
            {"logits": logits[:, n, rows], "pred_boxes": boxes[:, n, rows]}
            for n in range(logits.shape[1])
        ]
        for number, part in enumerate(parts[1:]):
            part["pred_corners"], part["teacher_corners"] = corners[:, number], corners[:, -1]
            part["ref_points"] = found.initial_reference_points[:, number, rows]
            part["teacher_logits"] = logits[:, -1, rows]
        return parts

    *early, last = stages(slice(-300, None))
    proposed = {"logits": found.enc_topk_logits, "pred_boxes": found.enc_topk_bboxes}
    last["auxiliary_outputs"], last["dn_auxiliary_outputs"] = (
        [*early, proposed],
        stages(slice(-300)),
    )
    last["denoising_meta_values"] = found.denoising_meta_values
    return {"loss": sum(DFineLoss(network.config)(last, labels()).values()), **noisy}


def dfine(size):
    network, images = dfine_network(size), torch.tensor(np.load("images.npy"))
    calibrate(network, images)
    network.save_pretrained("saved")
    found = network.eval()(images)
    return {
        "boxes": found.pred_boxes,
        "scores": found.logits.sigmoid(),
        **dfine_loss(network, images),
    }


def import_timm():
    """DETR's backbone comes from timm, which runs without the torchvision that it asks for."""
    from transformers.models.timm_backbone import modeling_timm_backbone as backbones

    parts = ".transforms .transforms.functional .ops .ops.misc .models .models.feature_extraction"
    for part in ("", ".datasets", *parts.split()):
        sys.modules[f"torchvision{part}"] = MagicMock(FrozenBatchNorm2d=type("Unused", (), {}))
    backbones.timm = importlib.import_module("timm")
    backbones.requires_backends = lambda *_: None


def detr(*photos):
    import_timm()
    name, saved = "facebook/detr-resnet-50", {}
    network = transformers.DetrForObjectDetection.from_pretrained(name).eval()
    processor = transformers.DetrImageProcessorPil.from_pretrained(name)
    for number, photo in enumerate(Image.open(path).convert("RGB") for path in photos):
        outputs = network(**processor(photo, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.3, [photo.size[::-1]])
        saved |= {f"{key}{number}": values for key, values in found.items()}
        saved[f"names{number}"] = [network.config.id2label[n] for n in found["labels"].tolist()]
    images, mask = (torch.tensor(np.load(f"{name}.npy")) for name in ("images", "mask"))
    # With `auxiliary_loss`, transformers would also change what each layer hands to the next.
    states = []
    for layer in network.model.decoder.layers:
        layer.register_forward_hook(lambda layer, inputs, state: states.append(state))
    network(images, mask)
    losses = [
        network.loss_function(
            network.class_labels_classifier(state),
            labels(),
            "cpu",
            network.bbox_predictor(state).sigmoid(),
            network.config,
        )[0]
        for state in map(network.model.decoder.layernorm, states)
    ]
    return {**saved, "loss": sum(losses)}


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        np.savez("outputs.npz", **{"detr": detr, "dfine": dfine}[sys.argv[1]](*sys.argv[2:]))
