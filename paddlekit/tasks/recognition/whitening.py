"""A cosine similarity that overlooks how the photos of one class differ from each other.

It is regularised discriminant analysis in its dual form, which costs nothing for each class. So
unlike a ridge regression, it is fitted in the same time for ten classes and for ten thousand.
"""

from typing import NamedTuple

import numpy as np

BETWEEN = 0.3
"""The share of each class's mean that is whitened too. What look-alikes share then counts less."""

_RIDGE = 0.03  # Rows have a length of 1.
_PRIOR_ROWS = 20  # A channel's variance leans on that of its part, as if from so many more rows.
_TINY = 1e-12


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + _TINY)[:, None]


def _product(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One row avoids BLAS, whose idle threads would spin while the network takes the next image."""
    return rows @ columns if len(rows) > 1 else np.einsum("ij,jk->ik", rows, columns)


def group_means(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The float32 mean of each group's rows. The groups are numbered from 0, and none is empty."""
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    means = np.empty((len(members), rows.shape[1]), np.float32)
    for mean, own in zip(means, members, strict=True):
        rows[own].astype(np.float32).mean(axis=0, out=mean)
    return means


class Whitening(NamedTuple):
    """Standardised rows are compared under the matrix `I - directions.T @ directions`."""

    centre: np.ndarray
    scale: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, groups: np.ndarray, parts: np.ndarray, between: float
    ) -> "Whitening":
        """`parts` are the widths of the poolings that lie side by side in a row."""
        # The mean of a few classes is much of each of them, so it is taken away only in part.
        count = int(groups.max()) + 1
        centre = rows.mean(axis=0) * np.float32((count - 1) / (count + 1))
        variance = np.square(rows - centre).mean(axis=0)
        usual = np.repeat([own.mean() for own in np.split(variance, parts.cumsum()[:-1])], parts)
        variance = (len(rows) * variance + _PRIOR_ROWS * usual) / (len(rows) + _PRIOR_ROWS)
        scale = 1 / np.sqrt(variance + _TINY)
        standard = unit((rows - centre) * scale)
        spread = standard - (1 - between) * group_means(standard, groups)[groups]
        factor = np.linalg.cholesky(spread @ spread.T + _RIDGE * np.eye(len(rows)))
        return cls(centre, scale, np.linalg.inv(factor).astype(np.float32) @ spread)

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        return unit((rows - self.centre) * self.scale)

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """What is stored of embeddings. A key's product with a query is their similarity."""
        standard = self.standardised(rows)
        along = _product(standard, self.directions.T)
        standard /= np.sqrt((1 - np.einsum("ij,ij->i", along, along)).clip(1e-6))[:, None]
        return standard

    def queries(self, rows: np.ndarray) -> np.ndarray:
        standard = self.standardised(rows)
        rest = standard - _product(_product(standard, self.directions.T), self.directions)
        return rest / np.sqrt(np.einsum("ij,ij->i", rest, standard).clip(1e-6))[:, None]


def similarities(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[queries, keys], from -1 to 1."""
    return _product(queries, keys.T)
