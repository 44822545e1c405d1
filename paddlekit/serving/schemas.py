"""What the server answers, for /openapi.json and the clients that are generated from it."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from paddlekit.structures import fields


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str | list[dict[str, object]] = Field(
        description="For a person, or the wrong parameters."
    )


class Facts(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model: str
    model_type: str
    task: str
    status: str
    labels: list[str]
    input_channel: int
    pair: list[str] | None = Field(None, description="If it compares two images, a word for each.")
    score_threshold: float | None
    class_thresholds: list[float] | None
    eval_metrics: dict[str, object]
    limits: dict[str, int]


class Prediction(BaseModel):
    category_id: int
    category: str
    score: float | None = Field(None, description="From 0 to 1. A segmenter gives none.")
    bbox: list[float] | None = Field(None, description="x, y, width and height, in pixels.")


class LegendEntry(BaseModel):
    name: str
    colour: str = Field(description="As in the picture, such as #ff2626.")
    amount: str = Field(description="A count or a share, for a person.")


class Answer(BaseModel):
    width: int
    height: int
    predictions: list[Prediction]
    label_map: str | None = Field(None, description="A segmenter's class ids, as a PNG in base64.")
    picture: str | None = Field(None, description="With `draw`, a JPEG in base64.")
    legend: list[LegendEntry] | None = Field(None, description="With `draw` and `legend=false`.")


_PROBLEMS = {
    400: "The upload is empty or damaged",
    401: "No valid key",
    408: "The upload is too slow",
    413: "The file or the image is too large",
    415: "No image",
    422: "An image that this model can't take, or a wrong parameter",
    429: "Too many requests are in progress",
}
_Responses = dict[int | str, dict[str, object]]
_OF_PROBLEMS: _Responses = {
    status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()
}
OF_MODEL: _Responses = {200: {"model": Facts}, 401: _OF_PROBLEMS[401]}


def answer_with(row_fields: Sequence[fields.Field]) -> type[Answer]:
    """The answer of a model whose predictions also have these fields."""
    keys: dict[str, Any] = {
        key: (kind, Field(description=text))
        for field in row_fields
        for key, (kind, text) in field.schema().items()
    }
    rows: Any = GenericAlias(list, create_model("Prediction", __base__=Prediction, **keys))
    return create_model("Answer", __base__=Answer, predictions=(rows, ...))


def of_predict(row_fields: Sequence[fields.Field]) -> _Responses:
    return {200: {"model": answer_with(row_fields)}, **_OF_PROBLEMS}
