"""A gate's requirements, such as "recall>=0.99": how they are written, and whether they hold."""

import math
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypedDict

from paddlekit.errors import UsageError
from paddlekit.runtime import checks
from paddlekit.workflows.verdicts import ClassRow

Require = str | Sequence[str] | None

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(r"\s*(\w+)\s*(?:\[(.+)\])?\s*(>=|<=|==|>|<)\s*([^\s<>=]+)\s*")
_ALWAYS_BY_CLASS = ("recall", "precision")
_PLACES = 12  # A mean of equal shares must not miss its bound by a rounding error.


class Outcome(TypedDict):
    """`value` is the one nearest to failing, and `failures` has each reason in words."""

    requirement: str
    passed: bool
    value: float | None
    failures: list[str]


class Requirement(NamedTuple):
    metric: str
    class_name: str | None
    sign: str
    bound: float
    text: str

    @classmethod
    def of(cls, text: str) -> "Requirement":
        match = _FORM.fullmatch(text)
        try:
            bound = float(match[4]) if match else math.nan
        except ValueError:
            bound = math.nan
        if not match or not math.isfinite(bound):
            raise UsageError(
                f"The requirement {text!r} must be a metric, one of {' '.join(_OPERATORS)}, and a "
                'number, as in "recall>=0.99" or "recall[scratch]>=0.99". In a shell, put it in '
                "quotes."
            )
        return cls(match[1].lower(), match[2], match[3], bound, text.strip())

    def check_metric(self, totals: Collection[str], columns: Collection[str]) -> None:
        known = sorted({*columns, *(totals if self.class_name is None else ())})
        if self.metric not in known:
            kind = "metric" if self.class_name is None else "metric for one class"
            raise UsageError(
                f"In the requirement {self.text!r}, this model has no {kind} {self.metric!r}."
                f"{checks.did_you_mean(self.metric, known)} It has {', '.join(known)}."
            )

    def check_class(self, names: Collection[str]) -> None:
        if self.class_name is not None and self.class_name not in names:
            raise UsageError(
                f"In the requirement {self.text!r}, neither the model nor the data has a class "
                f"{self.class_name!r}.{checks.did_you_mean(self.class_name, names)} They have "
                f"{checks.first_few(names, 20)}."
            )

    def _holds(self, value: float) -> bool:
        return _OPERATORS[self.sign](round(value, _PLACES), self.bound)

    def _values(
        self, totals: Mapping[str, float | None], classes: Mapping[str, ClassRow]
    ) -> dict[str | None, float | None]:
        if self.class_name is not None:
            return {self.class_name: classes.get(self.class_name, {}).get(self.metric)}
        if self.metric in totals and self.metric not in _ALWAYS_BY_CLASS:
            return {None: totals[self.metric]}
        # A class that is neither there nor predicted has raised no false alarm.
        values: dict[str | None, float | None] = {
            name: row[self.metric]
            for name, row in classes.items()
            if self.metric in row and not (self.metric == "precision" and row["precision"] is None)
        }
        return values or {None: None}

    def judged(
        self, totals: Mapping[str, float | None], classes: Mapping[str, ClassRow]
    ) -> Outcome:
        """What can't be measured fails, since a gate must not pass what nobody has tested."""
        values, failures = self._values(totals, classes), []
        for name, value in values.items():
            if value is None and name is None:
                failures.append(f"these images can't measure {self.metric}")
            elif value is None:
                cure = "" if self.class_name else f" (add some, or pass --ignore {name})"
                failures.append(f"these images have no {name} to measure it on{cure}")
            elif not self._holds(value):
                failures.append(
                    f"{name or self.metric} {'has' if name else 'is'} {self.shown(value)}"
                )
        known = [value for value in values.values() if value is not None]
        worst = (max if self.sign.startswith("<") else min)(known, default=None)
        return {
            "requirement": self.text,
            "passed": not failures,
            "value": worst,
            "failures": failures,
        }

    def shown(self, value: float) -> str:
        """The value in four digits, or in more if it would then seem to meet the bound."""
        texts = (f"{value:.{digits}g}" for digits in range(4, 18))
        exact = str(value)
        if isinstance(value, int):
            return exact
        return next((t for t in texts if self._holds(float(t)) == self._holds(value)), exact)


def requirements_in(require: Require) -> list[Requirement]:
    texts = [require] if isinstance(require, str) else () if require is None else require
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise UsageError(
            f'require must be like "recall>=0.99", or a list of such, not {require!r}.'
        )
    return [Requirement.of(text) for text in texts]


def outcome_line(outcome: Outcome) -> str:
    if outcome["passed"]:
        return f"Passed {outcome['requirement']}, with {outcome['value']:.4g}."
    return f"FAILED {outcome['requirement']}: {checks.first_few(outcome['failures'], 20, '; ')}."
