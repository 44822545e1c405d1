"""The peer's recipes. docs/benchmarks.md describes them."""

import contextlib
import io
import os
from xml.etree import ElementTree

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, default_collate
from torchvision.io import decode_image
from torchvision.ops import FrozenBatchNorm2d, box_convert
from torchvision.transforms import v2

NORMALISE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


class Listed(torch.utils.data.Dataset):
    def __init__(self, folder, split, prepare):
        lines = (folder / f"{split}_list.txt").read_text().splitlines()
        self.folder, self.rows, self.prepare = folder, [line.split() for line in lines], prepare

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, target = self.rows[index]
        return self.prepare(decode_image(self.folder / path, "RGB"), target)


def pretrained_resnet(**options):
    from safetensors.torch import load_file
    from torchvision.models import resnet18

    network = resnet18(**options)
    network.load_state_dict(load_file(os.environ["RESNET18_WEIGHTS"]))
    return network


class Recipe:
    collate = staticmethod(default_collate)

    def __init__(self, folder):
        self.folder, self.labels = folder, (folder / "labels.txt").read_text().split()
        self.train, self.val = (
            Listed(folder, "train", self.augmented),
            Listed(folder, "val", self.plain),
        )
        self.network = self.build()

    def optimizer(self, steps):
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, 1e-3, weight_decay=0.01, fused=True)
        return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, pct_start=0.1)

    def loss(self, network, images, targets):
        return cross_entropy(network(images), targets, ignore_index=255)

    def predictions(self, network):
        for images, targets in DataLoader(self.val, self.batch, collate_fn=self.collate):
            yield network(images), targets


class Clothing(Recipe):
    epochs, batch, size, least_area = 5, 32, 128, 0.5

    def build(self):
        network = pretrained_resnet()
        network.fc = torch.nn.Linear(512, len(self.labels))
        return network

    def augmented(self, image, label):
        image = v2.RandomResizedCrop(self.size, (self.least_area, 1))(image)
        return NORMALISE(v2.RandomHorizontalFlip()(image)), int(label)

    def plain(self, image, label):
        return NORMALISE(v2.CenterCrop(self.size)(v2.Resize(self.size)(image))), int(label)

    def score(self, network):
        hits = [logits.argmax(1) == labels for logits, labels in self.predictions(network)]
        return torch.cat(hits).float().mean().item()


class FromScratch(Clothing):
    """What PaddleX's `train` does by default."""

    least_area = 0.08

    def __init__(self, folder, family, size, batch):
        self.family, self.size, self.batch = family, size, batch
        super().__init__(folder)

    def build(self):
        return self.family(num_classes=len(self.labels))

    def optimizer(self, steps):
        parameters = self.network.parameters()
        return torch.optim.SGD(parameters, 0.01, 0.9, weight_decay=1e-4, fused=True), None


class BloodCells(Recipe):
    epochs, batch, size = 8, 4, (240, 320)

    def build(self):
        from torchvision.models.detection import FCOS
        from torchvision.models.detection.anchor_utils import AnchorGenerator
        from torchvision.models.detection.backbone_utils import BackboneWithFPN

        body = pretrained_resnet(norm_layer=FrozenBatchNorm2d)
        for part in (body.conv1, body.layer1):
            part.requires_grad_(False)
        levels = {f"layer{number}": str(number) for number in (2, 3, 4)}
        backbone = BackboneWithFPN(body, levels, [128, 256, 512], 64)
        cells = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
        return FCOS(backbone, len(self.labels), *self.size, anchor_generator=cells)

    @staticmethod
    def collate(rows):
        return torch.stack([image for image, _ in rows]), [target for _, target in rows]

    def plain(self, image, annotation):
        objects = ElementTree.parse(self.folder / annotation).findall("object")
        corners = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
        boxes = torch.tensor([[float(item.findtext(c)) for c in corners] for item in objects])
        labels = torch.tensor([self.labels.index(item.findtext("name")) for item in objects])
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        target = {
            "boxes": boxes[has_area] * self.size[1] / image.shape[2],
            "labels": labels[has_area],
        }
        return v2.Resize(self.size)(image) / 255, target

    def augmented(self, image, annotation):
        image, target = self.plain(image, annotation)
        if torch.rand(()) < 0.5:
            target["boxes"][:, [0, 2]] = self.size[1] - target["boxes"][:, [2, 0]]
            image = image.flip(2)
        return image, target

    def loss(self, network, images, targets):
        return sum(network(images, targets).values())

    def score(self, network):
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        def entries(image_id, objects):
            scores = objects.get("scores", torch.ones(len(objects["labels"])))
            columns = box_convert(objects["boxes"], "xyxy", "xywh"), objects["labels"], scores
            for box, label, score in zip(*(column.tolist() for column in columns), strict=True):
                yield {"image_id": image_id, "category_id": label, "bbox": box, "score": score}

        pairs = [pair for batch in self.predictions(network) for pair in zip(*batch, strict=True)]
        found, true = (
            [e for n, pair in enumerate(pairs) for e in entries(n, pair[i])] for i in (0, 1)
        )
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(pairs))],
            "categories": [{"id": number} for number in range(len(self.labels))],
            "annotations": [
                {**entry, "id": number, "iscrowd": 0, "area": entry["bbox"][2] * entry["bbox"][3]}
                for number, entry in enumerate(true, 1)
            ],
        }
        with contextlib.redirect_stdout(io.StringIO()):
            truth.createIndex()
            scoring = COCOeval(truth, truth.loadRes(found), "bbox")
            scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        return float(scoring.stats[0])


class Dubai(Recipe):
    epochs, batch, size = 8, 8, 128

    def build(self):
        from segmentation_models_pytorch import DeepLabV3Plus

        options = {"encoder_weights": None, "decoder_channels": 96, "classes": len(self.labels)}
        network = DeepLabV3Plus("resnet18", **options)
        network.encoder.load_state_dict(pretrained_resnet().state_dict())
        return network

    def plain(self, image, mask):
        return NORMALISE(image), decode_image(self.folder / mask)[0].long()

    def augmented(self, image, mask):
        window, turns = v2.RandomCrop.get_params(image, (self.size,) * 2), int(torch.randint(4, ()))
        image, mask = (
            v2.functional.crop(plane, *window).rot90(turns, (1, 2))
            for plane in (image, decode_image(self.folder / mask))
        )
        return NORMALISE(image), mask[0].long()

    def score(self, network):
        count, confusion = len(self.labels), 0
        for logits, labels in self.predictions(network):
            pairs = (labels * count + logits.argmax(1))[labels != 255]
            confusion += torch.bincount(pairs, minlength=count**2).reshape(count, count)
        hits = confusion.diag()
        return (hits / (confusion.sum(0) + confusion.sum(1) - hits)).mean().item()


BY_DATASET = {"clothing_cls": Clothing, "bccd_det": BloodCells, "dubai_seg": Dubai}
