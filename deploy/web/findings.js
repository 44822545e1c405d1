// Turns a graph's outputs into what the page shows: a summary, a legend, objects, and a layer of colour.

import {blended, classColour} from "./colours.js";

const LAYER_SIDE = 2048;
const MAP_SIDE = 1024;  // in a finer layer, a line of one pixel would fade on the screen
const NO_CLASS = 255, RARE = 0.02, MOST_LISTED_IN_FULL = 12, BEST_CLASSES = 3;
const MAP_OPACITY = 0.5, MASK_OPACITY = 0.4, HEAT_OPACITY = 0.6;
const HEAT_REACH = 0.12;  // the scores either side of the limit over which colours change
const HEAT_COLOURS = [[48, 18, 59], [40, 188, 235], [164, 252, 60], [251, 126, 33], [122, 4, 3]];
const DEFECT = [213, 94, 0];

// Colour that lies over the photo. That of a large photo has fewer pixels than the photo.
class Layer {
  constructor({width, height}, side = LAYER_SIDE) {
    const scale = Math.min(1, side / Math.max(width, height));
    this.image = new ImageData(Math.ceil(width * scale), Math.ceil(height * scale));
    this.columns = Int32Array.from({length: width}, (_, x) => Math.floor(x * this.image.width / width));
    this.rows = Int32Array.from({length: height}, (_, y) => Math.floor(y * this.image.height / height) * this.image.width);
  }

  /** Paints the photo's pixel at x, y. */
  paint(x, y, colour, opacity) {
    const at = 4 * (this.rows[y] + this.columns[x]), {data} = this.image;
    data[at] = colour[0];
    data[at + 1] = colour[1];
    data[at + 2] = colour[2];
    data[at + 3] = 255 * opacity;
  }

  canvas() {
    const canvas = Object.assign(document.createElement("canvas"), {width: this.image.width, height: this.image.height});
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    return canvas;
  }
}

// Calls `visit(x, y, number)` for each pixel of the photo, or of a box in it.
function eachPixel({width, height}, visit, [x1, y1, x2, y2] = [0, 0, width, height]) {
  const [left, right, bottom] = [Math.max(0, Math.floor(x1)), Math.min(width, x2), Math.min(height, y2)];
  for (let y = Math.max(0, Math.floor(y1)); y < bottom; y++) {
    for (let x = left; x < right; x++) visit(x, y, y * width + x);
  }
}

function meanColour(photo) {
  const pen = new OffscreenCanvas(32, 32).getContext("2d"), mean = [0, 0, 0, 0];
  pen.drawImage(photo, 0, 0, 32, 32);
  pen.getImageData(0, 0, 32, 32).data.forEach((value, n) => { mean[n % 4] += value / 32 ** 2; });
  return mean;
}

function percentage(share) {
  return share >= 0.001 ? `${(100 * share).toFixed(1)}%` : share ? "<0.1%" : "0%";
}

function classes({labels, thresholds}, {scores, class_ids}) {
  // A model with thresholds gives the classes that are present. Any other ranks all of them.
  const ids = Array.from(class_ids.data, Number).slice(0, thresholds ? undefined : BEST_CLASSES);
  return {summary: ids.map((id, row) => `${labels[id]} ${scores.data[row].toFixed(2)}`).join(", ")};
}

// Each run is an object's row, y, its first x and the x after its last. The best objects are painted last, on top.
function paintRuns(layer, found, runs) {
  for (let at = runs.length - 4; at >= 0; at -= 4) {
    for (let x = runs[at + 2]; x < runs[at + 3]; x++) layer.paint(x, runs[at + 1], found[runs[at]].colour, MASK_OPACITY);
  }
}

// An export without runs has a plane of the photo's size for each object.
function paintPlanes(layer, found, planes, photo) {
  for (let row = found.length - 1; row >= 0; row--) {
    const {box: [x1, y1, x2, y2], colour} = found[row], first = row * photo.width * photo.height;
    eachPixel(photo, (x, y, n) => planes[first + n] && layer.paint(x, y, colour, MASK_OPACITY), [x1 - 1, y1 - 1, x2 + 1, y2 + 1]);
  }
}

function objects({labels}, {boxes, corners, scores, class_ids, masks, mask_runs}, photo) {
  const found = Array.from(class_ids.data, (id, row) => {
    const box = [...boxes.data.subarray(4 * row, 4 * row + 4)];
    const outline = corners && [...corners.data.subarray(8 * row, 8 * row + 8)];
    const caption = `${labels[id]} ${scores.data[row].toFixed(2)}`;
    return {id: Number(id), name: labels[id], caption, colour: classColour(Number(id)), box, outline};
  });
  const counts = labels.map(() => 0), layer = (mask_runs ?? masks) && new Layer(photo);
  for (const {id} of found) counts[id]++;
  if (mask_runs) paintRuns(layer, found, mask_runs.data);
  else if (masks) paintPlanes(layer, found, masks.data, photo);
  const listsAll = labels.length <= MOST_LISTED_IN_FULL;
  const legend = labels.map((name, id) => ({name, colour: classColour(id), amount: counts[id]}))
    .filter(({name, amount}, id) => amount || (listsAll && (id || name !== "background")));
  const parts = legend.filter(({amount}) => amount).sort((a, b) => b.amount - a.amount).map(({name, amount}) => `${amount} ${name}`);
  return {summary: found.length ? `${found.length} found: ${parts.join(", ")}` : "", legend, objects: found, layer};
}

function labelMap({labels}, {label_map: {data}}, photo) {
  const rgba = photo.getContext("2d").getImageData(0, 0, photo.width, photo.height).data, layer = new Layer(photo, MAP_SIDE);
  const counts = new Float64Array(NO_CLASS + 1), sums = new Float64Array(3 * counts.length), usual = meanColour(photo);
  const colours = Array.from(counts, (_, id) => id ? classColour(id - 1) : [0, 0, 0]);  // class 0 only darkens the photo
  eachPixel(photo, (x, y, n) => {
    counts[data[n]]++;
    for (let band = 0; band < 3; band++) sums[3 * data[n] + band] += rgba[4 * n + band];
    layer.paint(x, y, colours[data[n]], MAP_OPACITY);
  });
  // Rare classes are painted again, so that thin lines stay in a layer that is smaller than the photo.
  eachPixel(photo, (x, y, n) => counts[data[n]] < RARE * data.length && layer.paint(x, y, colours[data[n]], MAP_OPACITY));
  const entries = labels.map((name, id) => {
    const under = counts[id] ? sums.subarray(3 * id, 3 * id + 3).map(sum => sum / counts[id]) : usual;
    return {name, colour: blended(colours[id], under, MAP_OPACITY), amount: percentage(counts[id] / data.length), pixels: counts[id]};
  });
  const present = entries.filter(({pixels}) => pixels), largest = present.reduce((a, b) => b.pixels > a.pixels ? b : a);
  const summary = present.length === 1 ? `All of it is ${largest.name}.` : `${present.length} classes are present. The largest is ${largest.name}.`;
  return {summary, legend: labels.length <= MOST_LISTED_IN_FULL ? entries : present, layer};
}

// The box and the peak of each connected region whose heat reaches `least`, the hottest first.
function hotRegions(heat, least, {width, height}) {
  const isSeen = new Uint8Array(heat.length), regions = [];
  eachPixel({width, height}, (firstX, firstY, first) => {
    if (isSeen[first] || !(heat[first] >= least)) return;
    const pixels = [first], box = [width, height, 0, 0];
    let score = 0;
    isSeen[first] = 1;
    for (const n of pixels) {
      score = Math.max(score, heat[n]);
      for (const next of [n % width ? n - 1 : n, (n + 1) % width ? n + 1 : n, n - width, n + width]) {
        if (isSeen[next] === 0 && heat[next] >= least) { isSeen[next] = 1; pixels.push(next); }
      }
    }
    // A strong defect warms all around it, so a region ends at half of its peak's distance.
    for (const n of pixels.filter(n => heat[n] >= score / (2 - score))) {
      const x = n % width, y = (n - x) / width;
      box.splice(0, 4, Math.min(box[0], x), Math.min(box[1], y), Math.max(box[2], x + 1), Math.max(box[3], y + 1));
    }
    regions.push({box, score});
  });
  return regions.sort((a, b) => b.score - a.score);
}

// Colours follow the limit and not the photo's own range, so a good photo stays clear.
function anomalies({labels, thresholds}, {scores, class_ids, heat_map: {data}}, photo) {
  const [score] = scores.data, id = Number(class_ids.data[0]), limit = thresholds.at(-1), layer = new Layer(photo);
  const peak = data.reduce((a, b) => Math.max(a, b)), above = Math.max(HEAT_REACH, peak - limit);
  const ramp = Array.from({length: 256}, (_, level) => {
    const [low, high] = HEAT_COLOURS.slice(level >> 6), share = level % 64 / 64;
    return low.map((value, band) => value + (high[band] - value) * share);
  });
  const opacity = level => Math.min(1, 2 * level) * HEAT_OPACITY, usual = meanColour(photo);
  const swatch = level => blended(ramp[Math.floor(255 * level)], usual, opacity(level));
  eachPixel(photo, (x, y, n) => {
    const level = 0.5 + 0.5 * (data[n] - limit) / (data[n] < limit ? HEAT_REACH : above);
    if (level > 0) layer.paint(x, y, ramp[Math.floor(255 * level)], opacity(level));
  });
  // An anomaly score is no probability, so it is never a percentage. It has enough digits to differ from its limit.
  const digits = [2, 3, 4, 5, 6].find(n => score.toFixed(n) !== limit.toFixed(n)) ?? 2;
  const regions = id ? hotRegions(data, Math.min(limit, peak), photo) : [];
  return {
    summary: `${labels[id]}: anomaly score ${score.toFixed(digits)}, ${id ? "over" : "within"} the limit of ${limit.toFixed(digits)}`,
    legend: [["under the limit", 0.25], ["at it", 0.5], ["over it", 0.9]].map(([name, level]) => ({name, colour: swatch(level), amount: ""})),
    objects: regions.map(({box, score: own}) => ({id, name: labels[id], caption: `peak ${own.toFixed(digits)}`, colour: DEFECT, box})),
    layer,
  };
}

/** Gives {summary, legend, objects, layer}, for the outputs of any task. */
export function findingsOf(model, outputs, photo) {
  const read = outputs.heat_map ? anomalies : outputs.boxes ? objects : outputs.label_map ? labelMap : classes;
  const {summary, legend = [], objects: found = [], layer} = read(model, outputs, photo);
  return {summary: summary || "Nothing was found.", legend, objects: found, layer: layer?.canvas()};
}
