"""The changes to a released interface that were made on purpose, because users gain by them."""

# Each is the end of a line that `compare.breaks` gives. CHANGELOG.md has the upgrade steps.
INTENDED = (
    "paddlekit serve --max-pixels: `default` was 50000000, and is 67108864",
    "paddlekit predict --score-threshold: `default` was None, and is 'model'",
    "POST /predict ?score_threshold: `default` was 0.0, and is 'model'",
    "paddlekit.datasets.load: the default of `shuffle` was False, and is None",
)


def unintended(breaks):
    return [line for line in breaks if not line.endswith(INTENDED)]
