"""Each class's colour. The web page in deploy/ computes the same ones."""

import colorsys

_GOLDEN_RATIO = 0.618  # steps of hue that keep any number of classes apart
_HUES_IN_A_SHADE = 8  # after that many, hues come close, so the next ones are darker or paler
_SHADES = (0.85, 1.0), (1.0, 0.62), (0.42, 1.0)  # saturation and value


def class_colour(number: int) -> tuple[int, ...]:
    """The colour of the class with that id, as BGR."""
    shade = _SHADES[number // _HUES_IN_A_SHADE % len(_SHADES)]
    rgb = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, *shade)
    return tuple(round(255 * value) for value in reversed(rgb))
