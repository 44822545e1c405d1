"""Lists the public signatures of PaddleX 2.1.0, by parsing its wheel. Nothing in it is run.

python tests/oracles/paddlex2_signatures.py paddlex-2.1.0-py3-none-any.whl > FILE
"""

import ast
import json
import sys
import zipfile

MODEL = "train quant_aware_train evaluate predict analyze_sensitivity prune default_optimizer "
MODEL += "save_model get_model_info"
BOXES = "add_negative_samples cluster_yolo_anchor"
CLASSES = {  # by module: the public name of its home, and the methods beside the constructor
    "cv/models/base": (None, ""),
    "cv/models/classifier": ("cls", MODEL),
    "cv/models/detector": ("det", MODEL),
    "cv/models/segmenter": ("seg", MODEL),
    "cv/transforms/operators": ("transforms", ""),
    "cv/transforms/batch_operators": ("transforms", ""),
    "cv/datasets/imagenet": ("datasets", ""),
    "cv/datasets/seg_dataset": ("datasets", ""),
    "cv/datasets/voc": ("datasets", BOXES),
    "cv/datasets/coco": ("datasets", BOXES),
    "deploy": ("deploy", "predict batch_predict"),
    "tools/anchor_clustering/yolo_cluster": ("tools", ""),
}
FUNCTIONS = {
    "cv/models/load_model": "load_model",
    "cv/transforms/__init__": "transforms.arrange_transforms transforms.build_transforms",
    "cv/models/utils/visualize": "det.visualize_detection det.draw_pr_curve "
    "seg.visualize_segmentation",
    "cv/models/utils/det_metrics/coco_utils": "det.coco_error_analysis",
    "tools/split": "tools.dataset_split",
    "tools/convert": "tools.dataset_conversion",
    "utils/download": "utils.download_and_decompress utils.decompress",
}


def defined(body, kind):
    return {node.name: node for node in body if isinstance(node, kind)}


def signature(function):
    names = [argument.arg for argument in function.args.args if argument.arg != "self"]
    defaults = [f"={ast.literal_eval(node)!r}" for node in function.args.defaults]
    padded = [""] * (len(names) - len(defaults)) + defaults
    return ", ".join(name + default for name, default in zip(names, padded, strict=True))


def signatures(wheel):
    bodies = {
        path: ast.parse(wheel.read(f"paddlex/{path}.py")).body for path in CLASSES | FUNCTIONS
    }
    classes = {n: c for body in bodies.values() for n, c in defined(body, ast.ClassDef).items()}

    def method(kind, name):
        return defined(kind.body, ast.FunctionDef).get(name) or method(
            classes[kind.bases[0].id], name
        )

    for path, (home, methods) in CLASSES.items():
        for name, kind in defined(bodies[path], ast.ClassDef).items():
            if not name.startswith(("_", "Base", "BatchCompose", "Transform")):
                yield f"{home}.{name}", signature(method(kind, "__init__"))
                yield from (
                    (f"{home}.{name}.{m}", signature(method(kind, m))) for m in methods.split()
                )
    for path, names in FUNCTIONS.items():
        for name in names.split():
            yield name, signature(defined(bodies[path], ast.FunctionDef)[name.rpartition(".")[2]])


if __name__ == "__main__":
    grouped = {}
    for name, text in signatures(zipfile.ZipFile(sys.argv[1])):
        grouped[text] = f"{grouped.get(text, '')} {name}".strip()
    print(json.dumps(grouped, indent=0))
