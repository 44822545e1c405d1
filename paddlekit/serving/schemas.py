"""What the server answers, for /openapi.json and the clients that are generated from it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str | list[dict[str, Any]] = Field(description="For a person, or the wrong parameters.")


class Facts(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model: str
    model_type: str
    task: str
    status: str
    labels: list[str]
    input_channel: int
    score_threshold: float | None
    class_thresholds: list[float] | None
    eval_metrics: dict[str, Any]
    limits: dict[str, int]


class RunLengths(BaseModel):
    """A mask in COCO's compressed form."""

    size: list[int] = Field(description="Height and width.")
    counts: str


class Region(BaseModel):
    bbox: list[float]
    score: float


class Prediction(BaseModel):
    category_id: int
    category: str
    score: float | None = Field(None, description="From 0 to 1. A segmenter gives none.")
    bbox: list[float] | None = Field(None, description="x, y, width and height, in pixels.")
    corners: list[list[float]] | None = Field(None, description="A rotated box's four points.")
    rotated_box: list[float] | None = Field(None, description="Its centre, sides and angle.")
    regions: list[Region] | None = Field(None, description="Where an image is anomalous.")
    mask: RunLengths | None = None
    pixels: int | None = Field(None, description="A segmenter's count for the class.")
    share: float | None = Field(None, description="The same, of all pixels with data.")


class Answer(BaseModel):
    width: int
    height: int
    predictions: list[Prediction]
    label_map: str | None = Field(None, description="A segmenter's class ids, as a PNG in base64.")
    picture: str | None = Field(None, description="With `draw`, a JPEG in base64.")


_PROBLEMS = {
    400: "The upload is empty or damaged",
    401: "No valid key",
    408: "The upload is too slow",
    413: "The file or the image is too large",
    415: "No image",
    422: "An image that this model can't take, or a wrong parameter",
    429: "Too many requests are in progress",
}
OF_PREDICT: dict[int | str, Any] = {
    200: {"model": Answer},
    **{status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()},
}
OF_MODEL: dict[int | str, Any] = {200: {"model": Facts}, 401: OF_PREDICT[401]}
