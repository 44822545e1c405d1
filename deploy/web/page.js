// Connects the page's inputs to the model, and shows each result or failure.

import {css} from "./colours.js";
import {drawCloseup, drawPhoto, needsCloseup} from "./drawing.js";
import {findingsOf} from "./findings.js";
import {loadRuntime, openModel, openPhoto, predict} from "./model.js";

const CLOSEUPS_SHOWN = 24;
const $ = id => document.getElementById(id);
let latest = 0, queue = Promise.resolve(), opened = null, shown = null, shownWidth = 0;

function say(textContent, className = "") {
  Object.assign($("message"), {textContent, className});
}

// Names from a model or a file only ever become text.
function add(parent, tag, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent}));
}

function clear() {
  shown = null;
  $("answer").hidden = true;
  $("canvas").width = 0;
  for (const id of ["legend", "closeups", "note"]) $(id).replaceChildren();
}

// The best of each class comes first, then the second best of each, so that a rare class is not crowded out.
function inTurns(objects) {
  const seen = new Map(), turn = ({id}) => seen.set(id, (seen.get(id) ?? 0) + 1).get(id);
  return objects.map(object => [turn(object), object]).sort((a, b) => a[0] - b[0]).map(([, object]) => object);
}

function show(photo, findings) {
  clear();
  $("answer").hidden = false;
  [shown, shownWidth] = [[photo, findings], $("answer").clientWidth];
  say(findings.summary, "result");
  const zoom = drawPhoto($("canvas"), photo, findings, [shownWidth, Math.max(320, 0.75 * innerHeight)]);
  for (const {name, colour, amount} of findings.legend) {
    const item = add($("legend"), "li");
    add(item, "i").style.background = css(colour);
    item.append(`${name} `);
    add(item, "b", amount);
  }
  const small = findings.objects.filter(object => needsCloseup(object, zoom));
  for (const object of inTurns(small).slice(0, CLOSEUPS_SHOWN)) {
    const figure = add($("closeups"), "figure");
    drawCloseup(add(figure, "canvas"), photo, findings.layer, object);
    add(figure, "figcaption", object.caption);
  }
  if (small.length > CLOSEUPS_SHOWN) $("note").textContent = `These close-ups show ${CLOSEUPS_SHOWN} of ${small.length} small objects, the best of each class.`;
}

// The model of that file. The one before it is released first, since the runtime's memory is small.
async function modelOf(file) {
  if (opened?.file === file) return opened.model;
  await opened?.model.session.release();
  opened = null;
  opened = file ? {file, model: await openModel(file)} : null;
  return opened?.model;
}

async function run(isCurrent) {
  const [modelFile, photoFile] = ["model", "photo"].map(id => $(id).files[0]);
  await loadRuntime();
  const model = await modelOf(modelFile), photo = photoFile && await openPhoto(photoFile);
  if (!isCurrent()) return;
  if (!model || !photo) return say(`Choose ${model ? "a photo" : photo ? "a model" : "a model and a photo"}. Both stay on this device.`);
  const outputs = await predict(model, photo);
  if (!isCurrent()) return;
  show(photo, findingsOf(model, outputs, photo));
  document.dispatchEvent(new CustomEvent("results", {detail: outputs}));
}

// A session takes one photo at a time, so turns wait for each other. What an earlier turn brings is dropped.
function update() {
  const turn = ++latest, isCurrent = () => turn === latest;
  clear();
  say("Working…");
  const pause = () => new Promise(resolve => setTimeout(resolve, 30));  // in which the browser shows that
  queue = queue.then(pause).then(() => isCurrent() && run(isCurrent)).catch(error => {
    if (!isCurrent()) return;
    clear();
    say(error.message, "error");
  });
}

for (const id of ["model", "photo"]) Object.assign($(id), {onchange: update, disabled: false});
window.onresize = () => shown && shownWidth !== $("answer").clientWidth && show(...shown);
update();
