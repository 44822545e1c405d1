"""One test for each name that means one thing in PaddleX 1.3 and another in 2.1."""

import inspect
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from paddlex2_support import Tiny, first_job, listed, picture, quick_steps, untrained

import paddlekit as old
import paddlekit.v2 as pdx
from paddlekit.datasets.generated import generate_label_maps, generate_scenes
from paddlekit.errors import DataError
from paddlekit.stored.card import ModelCard
from paddlekit.v2 import transforms as T

BOX = {"gt_bbox": np.array([[10, 4, 30, 24]], np.float32), "gt_class": np.array([[0]])}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return generate_scenes(tmp_path_factory.mktemp("scenes"), 8, 2, 64)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return generate_label_maps(tmp_path_factory.mktemp("maps"), 4, 2, 32)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("checkpoint"))


def names(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_an_rcnn_counts_no_background():
    small = {"fpn_num_channels": 8, "box_head_channels": 8, "test_post_nms_top_n": 10}
    model = pdx.det.FasterRCNN(2, "ResNet34", score_threshold=0, **small)
    model.labels = ["ant", "bee"]
    assert (model.num_classes, model.labels) == (2, ["ant", "bee"])
    assert (model.native.num_classes, model.native.labels[0]) == (3, "background")
    found = model.predict(picture(), T.Compose([T.Normalize()]))
    assert {(one["category_id"], one["category"]) for one in found} == {(0, "ant"), (1, "bee")}


def test_size_pairs_are_height_and_width():
    for step in (T.Resize([50, 70]), T.Padding([50, 70]), T.RandomCrop([50, 70])):
        assert step({"image": picture()})["image"].shape == (50, 70, 3)
    assert old.det.transforms.Resize([50, 70])(picture())[0].shape == (70, 50, 3)


def test_mixup_epoch_minus_one_is_always(scenes):
    def is_mixed(epoch, **arguments):
        steps = T.Compose([T.Normalize(), T.MixupImage(**arguments)])
        dataset = listed(pdx.datasets.VOCDetection, scenes, steps)
        sample = dataset.load(0, dataset.transforms, np.random.default_rng(0), epoch)
        return sample.objects.shares.min() < 1

    assert is_mixed(1000) and is_mixed(3, mixup_epoch=3) and not is_mixed(4, mixup_epoch=3)
    assert old.det.transforms.MixupImage().last_epoch == -1


def test_a_segmenter_sees_rgb_and_takes_bgr_arrays(maps):
    dataset = listed(pdx.datasets.SegDataset, maps, T.Compose([T.Resize(32)]))
    bgr = cv2.imread(dataset.file_list[0][0])
    assert np.array_equal(dataset[0]["image"], bgr[..., ::-1])
    assert np.array_equal(dataset.transforms({"image": bgr})["image"], bgr[..., ::-1])
    model = pdx.seg.FastSCNN(4)
    model.test_transforms = dataset.transforms
    assert model.get_model_info()["TransformsMode"] == "RGB"


def test_a_segmenters_normalize_has_imagenets_statistics():
    black = {"image": np.zeros((2, 2, 3), np.uint8), "mask": np.zeros((2, 2), np.uint8)}
    values = T.Compose([T.Normalize()])(black)["image"][0, 0]
    assert values == pytest.approx([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225], rel=1e-5)


def test_transforms_holds_every_operator_and_the_helpers_lose_arguments():
    steps = T.build_transforms([{"CenterCrop": {"crop_size": 8}}, {"Normalize": {}}])
    T.arrange_transforms("classifier", steps, "train")
    image, label = steps({"image": picture(), "label": 2})
    assert (image.shape, label) == ((3, 8, 8), 2)
    assert not hasattr(T, "visualize") and not hasattr(pdx.seg, "transforms")


def test_the_fifth_argument_of_train_is_the_optimizer(shapes, monkeypatch):
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps())
    job = first_job(monkeypatch, Tiny(3), 1, dataset, 4, None, "adam", 7, pretrain_weights=None)
    assert (job.optimizer, job.save_interval_epochs) == ("adam", 7)


def test_the_third_argument_of_evaluate(shapes, scenes, checkpoint):
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps(), "val")
    metrics, details = pdx.load_model(checkpoint).evaluate(dataset, 4, True)
    assert "acc1" in metrics and len(details["true_labels"]) == len(dataset)
    boxes = listed(pdx.datasets.VOCDetection, scenes, quick_steps(), "val")
    assert "bbox_mmap" in pdx.det.PPYOLOTiny(3).evaluate(boxes, 1, "coco")


def test_shuffle_follows_num_workers(shapes):
    files = shapes, shapes / "train_list.txt", shapes / "labels.txt"
    assert pdx.datasets.ImageNet(*files, quick_steps(), 0, True).shuffle is True


def test_the_fourth_argument_of_an_rcnn_is_with_dcn_and_its_sizes_are_nested():
    sizes = [[8], [16], [32], [64], [128]]
    built = pdx.det.MaskRCNN(2, "ResNet50", True, True, anchor_sizes=sizes).native
    assert built.with_dcn and built.card.init_params["anchor_sizes"] == [8, 16, 32, 64, 128]


def test_the_third_argument_of_ppyolo_is_anchors():
    anchors = [[n, 2 * n] for n in range(4, 13)]
    model = pdx.det.PPYOLO(2, "ResNet50_vd_dcn", anchors, [[6, 7, 8], [3, 4, 5], [0, 1, 2]])
    assert model.anchors == anchors and model.native.card.init_params["with_dcn_v2"]


def test_use_mixed_loss():
    assert pdx.seg.UNet(3).native._loss.mix == {}
    assert pdx.seg.UNet(3, True).native._loss.mix == {"cross_entropy": 0.8, "lovasz": 0.2}
    assert pdx.seg.UNet(3, [("DiceLoss", 2)]).native._loss.mix == {"dice": 2}


def test_a_classifiers_second_argument_is_scale_or_nothing():
    card = pdx.cls.MobileNetV2(3, 0.5).native.card
    assert (card.init_params["scale"], card.input_channel) == (0.5, 3)
    with pytest.raises(TypeError):
        pdx.cls.ResNet50(3, 4)


def test_the_predictor(checkpoint, monkeypatch):
    from paddlekit.paddlex.api import predictor

    seen, real = [], predictor.open_pipeline
    monkeypatch.setattr(predictor, "open_pipeline", lambda *a: seen.append(a[-1]) or real(*a))
    found = pdx.deploy.Predictor(checkpoint).predict(img_file=picture(), topk=2)
    pdx.deploy.Predictor(checkpoint, False, 0, 3, False)
    assert len(found) == 2
    assert [(one.gpu_id, one.threads) for one in seen] == [(None, 4), (None, 3)]


def test_load_model_ignores_a_fixed_shape_and_its_model_trains_on(checkpoint, shapes):
    model = pdx.load_model(checkpoint, fixed_input_shape=[8, 8])
    assert model.fixed_input_shape is None
    before = model.net.state_dict()["0.weight"].numpy()
    model.train(1, listed(pdx.datasets.ImageNet, shapes, quick_steps()), 24, use_vdl=False)
    assert 0 < np.abs(model.net.state_dict()["0.weight"].numpy() - before).max() < 0.05


def test_a_box_is_x2_minus_x1_wide_and_flips_about_the_edge(scenes):
    flipped = T.RandomHorizontalFlip(1)({"image": picture(), **BOX})
    assert flipped["gt_bbox"].tolist() == [[60 - 30, 4, 60 - 10, 24]]
    xml = (scenes / "Annotations/train_001.xml").read_text("utf-8")
    low, high = (float(xml.split(f"<{tag}>")[1].split("<")[0]) for tag in ("xmin", "xmax"))
    for kind, steps, extra in (
        (pdx.datasets.VOCDetection, quick_steps(), 0),
        (old.datasets.VOCDetection, old.det.transforms.ComposedRCNNTransforms("eval"), 1),
    ):
        entries = listed(kind, scenes, steps).file_list
        box = next(found for path, found in entries if "001" in path).objects[0].box
        assert box[2] - box[0] == high - low + extra


def test_random_crop_is_the_detectors_everywhere():
    np.random.seed(0)
    crop, image = T.RandomCrop(), picture(200, 200)
    sides = np.array([crop({"image": image})["image"].shape[:2] for _ in range(60)])
    assert names(T.RandomCrop)[0] == "crop_size"
    assert 0.29 < np.sqrt(sides.prod(axis=1)).min() / 200 < 0.4 and len(np.unique(sides)) > 30


def test_padding_is_grey_to_multiples_of_32_and_refuses_a_larger_image():
    padded = T.Padding()({"image": picture(), "mask": np.zeros((40, 60), np.uint8)})
    assert padded["image"].shape == (64, 64, 3)
    assert (padded["image"][-1, -1, 0], padded["mask"][-1, -1]) == (127.5, 255)
    with pytest.raises(DataError, match="too large"):
        T.Padding(48)({"image": picture()})


def test_resize_by_short_is_256_uncapped_and_bilinear():
    image = picture(16, 160)
    resized = T.ResizeByShort()({"image": image, "mask": np.zeros((16, 160), np.uint8)})
    assert np.array_equal(resized["image"], cv2.resize(image, (2560, 256)))


def test_random_expand_takes_upper_ratio_and_fills_with_grey():
    np.random.seed(0)
    sample = {"image": picture(), "mask": np.zeros((40, 60), np.uint8)}
    wide = T.RandomExpand(upper_ratio=3, prob=1, label_padding_value=9)(sample)
    assert (wide["mask"] == 9).any() and (wide["image"][wide["mask"] == 9] == 127.5).all()


def test_vertical_flips_and_distortions_have_one_half_in_every_task():
    sample = T.Compose([T.RandomVerticalFlip(), T.RandomDistort()])
    for task in (pdx.seg.UNet.task, pdx.cls.AlexNet.task):
        flip, distort = task.chain(sample).transforms
        assert (flip.prob, distort.brightness_range, distort.saturation_range) == (0.5, 0.5, 0.5)


def test_compose_takes_one_dictionary_and_keeps_8_bits():
    image = picture()
    sample = T.Compose([T.Resize([20, 45], "CUBIC")])({"image": image, **BOX, "im_id": 7})
    expected = cv2.resize(image[..., ::-1], (45, 20), interpolation=cv2.INTER_CUBIC)
    assert sample["image"].dtype == np.uint8 and np.array_equal(sample["image"], expected)
    assert sample["gt_bbox"].tolist() == [[7.5, 2, 22.5, 12]]
    assert (sample["scale_factor"].tolist(), sample["im_id"]) == ([0.5, 0.75], 7)


def test_picodet_is_the_first_design():
    native = pdx.det.PicoDet(3).native
    assert type(native) is old.det.PicoDetV1 and not isinstance(native, old.det.PicoDet)
    assert native.backbone == "ESNet_M"


def test_the_statuses_have_their_own_names_and_the_version_tells_model_yml_apart(shapes):
    model = pdx.load_model(untrained(Path("first")))
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps())
    model.analyze_sensitivity(dataset)
    model.prune(0.2, "pruned")
    assert pdx.load_model("pruned").status == "Pruned"
    assert old.load_model("pruned").status == "Prune"
    model.quant_aware_train(1, dataset, 24, save_dir="quant", use_vdl=False)
    assert pdx.load_model("quant/epoch_1").status == "Quantized"
    stored = yaml.safe_load(Path("pruned/model.yml").read_text("utf-8"))
    assert (stored["format_version"], stored["version"]) == (1, old.__version__)
    for version, writer in (("2.1.0", "PaddleX 2"), ("1.3.11", None)):
        attributes = {"model_type": "classifier", "num_classes": 3}
        theirs = {"Model": "ResNet18", "status": "Normal", "version": version}
        theirs.update(_Attributes=attributes, _init_params={"num_classes": 3})
        Path("model.yml").write_text(yaml.safe_dump(theirs), "utf-8")
        assert ModelCard.read(Path()).written_by == writer
