// Draws findings on their photo. Lengths are in the screen's pixels, so lines and letters look the same on any photo.

import {css} from "./colours.js";

const LINE = 2, LETTERS = 13, CAPTION_HEIGHT = 17, RING = 13, SPECK = 12, CLOSEUP_SIDE = 120;
const MOST_OF_AN_OBJECT = 0.25;  // a caption may lie on an object only if it is under this share of it
const MOST_IN_CAPTIONS = 0.2, MOST_IN_RINGS = 0.1, MOST_CAPTIONS = 300;

const areaOf = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const sideOf = ([x1, y1, x2, y2]) => Math.max(x2 - x1, y2 - y1);
const meet = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

// Sizes the canvas, and fills it with the part of the photo that begins at left, top.
function backdrop(canvas, photo, layer, [width, height], zoom, [left, top] = [0, 0]) {
  const density = devicePixelRatio;  // a finer canvas would lose thin lines when the browser shrinks it
  Object.assign(canvas, {width: Math.ceil(width * density), height: Math.ceil(height * density)});
  const pen = Object.assign(canvas.getContext("2d"), {imageSmoothingQuality: "high", lineWidth: LINE, lineJoin: "round"});
  pen.scale(density, density);
  for (const picture of layer ? [photo, layer] : [photo]) {
    pen.imageSmoothingEnabled = picture === photo || picture.width > photo.width * zoom;  // a label's edge stays sharp
    pen.drawImage(picture, -left * zoom, -top * zoom, photo.width * zoom, photo.height * zoom);
  }
  return pen;
}

// An upright box is outlined from outside, so that the line hides nothing of a small object.
function drawOutline(pen, {box, outline, colour}, zoom, origin = [0, 0]) {
  const placed = values => values.map((value, n) => (value - origin[n % 2]) * zoom), [x1, y1, x2, y2] = placed(box);
  pen.strokeStyle = css(colour);
  if (outline) pen.stroke(new Path2D(`M ${placed(outline).join(" ")} Z`));
  else pen.strokeRect(x1 - LINE / 2, y1 - LINE / 2, x2 - x1 + LINE, y2 - y1 + LINE);
  return [x1 - LINE, y1 - LINE, x2 + LINE, y2 + LINE];
}

function drawRing(pen, {box: [x1, y1, x2, y2], colour}, zoom) {
  const x = (x1 + x2) / 2 * zoom, y = (y1 + y2) / 2 * zoom, ring = new Path2D();
  ring.arc(x, y, RING, 0, 2 * Math.PI);
  Object.assign(pen, {strokeStyle: "black", lineWidth: LINE + 2}).stroke(ring);
  Object.assign(pen, {strokeStyle: css(colour), lineWidth: LINE}).stroke(ring);
  return [x - RING, y - RING, x + RING, y + RING];
}

// Each caption goes above, below, beside or inside its box, wherever it hides no object and no other caption.
function drawCaptions(pen, objects, boxes, [width, height]) {
  const written = [];
  let budget = MOST_IN_CAPTIONS * width * height;
  Object.assign(pen, {font: `${LETTERS}px system-ui, sans-serif`, textBaseline: "middle"});
  objects.slice(0, MOST_CAPTIONS).forEach(({name, caption, colour}, row) => {
    const [x1, y1, x2, y2] = boxes[row], middle = (y1 + y2 - CAPTION_HEIGHT) / 2;
    for (const text of [caption, name]) {
      const length = Math.min(width, pen.measureText(text).width + 6), area = length * CAPTION_HEIGHT;
      const obstacles = [...written, ...boxes.filter(box => areaOf(box) * MOST_OF_AN_OBJECT < area)];
      const outside = [y1 - CAPTION_HEIGHT, y2].flatMap(y => [[x1, y], [x2 - length, y]]);
      // In a crowd of large boxes, a caption beside one would seem to be its neighbour's.
      const beside = x2 - x1 < length / 2 ? [[x2, middle], [x1 - length, middle]] : [];
      const place = [...outside, [x1, y1], ...beside]
        .map(([x, y]) => [Math.max(0, Math.min(x, width - length)), Math.max(0, Math.min(y, height - CAPTION_HEIGHT))])
        .map(([x, y]) => [x, y, x + length, y + CAPTION_HEIGHT])
        .find(own => !obstacles.some(other => meet(own.map((value, n) => value + (n < 2 ? 0.01 : -0.01)), other)));
      if (!place || area > budget) continue;
      Object.assign(pen, {fillStyle: css(colour)}).fillRect(place[0], place[1], length, CAPTION_HEIGHT);
      pen.fillStyle = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 128 ? "black" : "white";
      pen.fillText(text, place[0] + 3, place[1] + CAPTION_HEIGHT / 2 + 1, length - 6);
      written.push(place);
      budget -= area;
      break;
    }
  });
}

/** Fits the photo into `room`, a width and a height, enlarging a small one. Returns the zoom. */
export function drawPhoto(canvas, photo, {objects, layer}, room) {
  const zoom = Math.min(room[0] / photo.width, room[1] / photo.height), size = [photo.width * zoom, photo.height * zoom];
  const pen = backdrop(canvas, photo, layer, size, zoom), counts = new Map();
  canvas.style.width = `${size[0]}px`;
  for (const {id} of objects) counts.set(id, (counts.get(id) ?? 0) + 1);
  // Where room is short, rings and captions go to the rarest classes. A class gets all of its rings or none.
  const ranked = [...objects].sort((a, b) => counts.get(a.id) - counts.get(b.id));
  const rings = new Map(), mostRings = MOST_IN_RINGS * size[0] * size[1] / (Math.PI * RING ** 2);
  for (const id of new Set(ranked.map(object => object.id))) {
    const specks = ranked.filter(object => object.id === id && sideOf(object.box) * zoom < SPECK);
    if (rings.size + specks.length <= mostRings) specks.forEach(object => rings.set(object, drawRing(pen, object, zoom)));
  }
  const outlines = [...ranked].reverse().map(object => drawOutline(pen, object, zoom)).reverse();
  drawCaptions(pen, ranked, ranked.map((object, row) => rings.get(object) ?? outlines[row]), size);
  return zoom;
}

/** Whether an object is too small to judge in the whole photo at that zoom. */
export const needsCloseup = ({box}, zoom) => zoom < 1 && sideOf(box) * zoom < 2 * SPECK;

export function drawCloseup(canvas, photo, layer, object) {
  const [x1, y1, x2, y2] = object.box, side = Math.max(2.5 * sideOf(object.box), 16), zoom = CLOSEUP_SIDE / side;
  const origin = [(x1 + x2 - side) / 2, (y1 + y2 - side) / 2];
  drawOutline(backdrop(canvas, photo, layer, [CLOSEUP_SIDE, CLOSEUP_SIDE], zoom, origin), object, zoom, origin);
}
