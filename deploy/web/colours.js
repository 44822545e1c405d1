// Each class's colour, as [red, green, blue]. They are the same as in paddlekit's own drawings.

const HUES = 8, COLOURS = 256, LEVELS = [0, 51, 85, 119, 153, 187, 221, 255], WEIGHTS = [2, 4, 3];

function brightHue(number) {
  return [5, 3, 1].map(shift => {
    const place = (shift + number * 0.618 % 1 * 6) % 6;
    return Math.round(255 * (1 - 0.85 * Math.max(0, Math.min(place, 4 - place, 1))));
  });
}

// Bright hues come first. Each further colour is the farthest from all before it, and neither dark nor grey.
function palette() {
  const chosen = Array.from({length: HUES}, (_, number) => brightHue(number));
  const free = LEVELS.flatMap(red => LEVELS.flatMap(green => LEVELS.map(blue => [red, green, blue])))
    .filter(rgb => Math.max(...rgb) > 100 && Math.max(...rgb) - Math.min(...rgb) > 60);
  let distances = free.map(() => Infinity);
  for (let number = 0; number < COLOURS; number++) {
    chosen[number] ??= free[distances.indexOf(Math.max(...distances))];
    const distance = rgb => rgb.reduce((sum, value, band) => sum + WEIGHTS[band] * (value - chosen[number][band]) ** 2, 0);
    distances = free.map((rgb, n) => Math.min(distances[n], distance(rgb)));
  }
  return chosen;
}

const PALETTE = palette();
export const classColour = id => PALETTE[id % COLOURS];
export const css = colour => `rgb(${colour.map(Math.round).join(", ")})`;
export const blended = (colour, under, opacity) => colour.map((value, band) => value * opacity + under[band] * (1 - opacity));
