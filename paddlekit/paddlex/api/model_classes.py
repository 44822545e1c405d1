"""Says which model classes each facade publishes. Calling any of these functions imports Paddle."""


def _with_subclasses(base: type) -> dict[str, type]:
    from paddlekit.tasks.zoo import model_classes

    own = {name: kind for name, kind in model_classes().items() if issubclass(kind, base)}
    return {base.__name__: base, **own}


def classifiers() -> dict[str, type]:
    from paddlekit.tasks.cls.model import BaseClassifier

    return _with_subclasses(BaseClassifier)


def detectors() -> dict[str, type]:
    from paddlekit.tasks.det.model import BaseDetector

    return _with_subclasses(BaseDetector)


def segmenters() -> dict[str, type]:
    from paddlekit.tasks.seg.model import BaseSegmenter

    return _with_subclasses(BaseSegmenter)


def anomaly_detectors() -> dict[str, type]:
    from paddlekit.tasks.anomaly.spec import SPEC
    from paddlekit.tasks.zoo import model_classes

    return dict(model_classes(SPEC.model_type))


def all_models() -> dict[str, type]:
    from paddlekit.models.base import BaseAPI

    return {**_with_subclasses(BaseAPI), **classifiers()}
