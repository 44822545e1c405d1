// Opens an end-to-end export with ONNX Runtime, and runs it on a photo. An app needs only this file.

const METADATA = 14, GRAPH = 7;  // fields of an ONNX file's protobuf
const EXPORT = "Make one with: paddlekit export MODEL --end-to-end";
let runtime;

const noRuntime = error => new Error("This page needs ONNX Runtime, which did not load. Run \"npm install\" in the page's "
  + `folder, serve its node_modules too, and reload. (${error.message ?? error})`);

export async function loadRuntime() {
  runtime ??= import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs").catch(error => { throw noRuntime(error); });
  const ort = await runtime;
  ort.env.wasm.proxy = true;  // a large photo can take minutes, and in a worker it does not freeze the page
  return ort;
}

// onnxruntime-web does not show a model's metadata, so it is read from the protobuf.
function* fields(bytes) {
  let at = 0;
  const number = () => {
    let value = 0;
    for (let unit = 1; ; unit *= 128) {
      value += (bytes[at] & 127) * unit;
      if (!(bytes[at++] & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const tag = number(), size = number(), hasBytes = tag % 8 === 2;
    if (hasBytes) yield [tag >> 3, bytes.subarray(at, at += size)];
    if (at > bytes.length || tag < 8 || !(hasBytes || tag % 8 === 0)) throw new Error("It is cut short, or in another format.");
  }
}

function metadataOf(bytes) {
  const parts = [...fields(bytes)], text = new TextDecoder();
  if (!parts.some(([field]) => field === GRAPH)) throw new Error("It has no graph.");
  const entries = parts.filter(([field]) => field === METADATA);
  const facts = Object.fromEntries(entries.map(([, entry]) => [...fields(entry)].map(([, part]) => text.decode(part))));
  return {labels: JSON.parse(facts.labels ?? "null"), thresholds: JSON.parse(facts.thresholds ?? "null")};
}

// Why a browser can't feed a graph with this input, if it can't.
function obstacle({name, type, shape = []}) {
  if (name !== "image" || shape.length !== 3) return `is a plain export, and this page needs an end-to-end one. ${EXPORT}`;
  if (type === "uint8" && [1, 3].includes(shape[2])) return null;
  return `needs ${shape[2]} bands of ${type}, and a browser decodes only single 8-bit photos. Use: paddlekit serve MODEL`;
}

/** Gives {session, bands, labels, thresholds}, or throws an Error that says what is wrong with the file. */
export async function openModel(file) {
  const ort = await loadRuntime();
  let facts, session;
  try {
    const bytes = new Uint8Array(await file.arrayBuffer());
    facts = metadataOf(bytes);
    if (facts.labels) session = await ort.InferenceSession.create(bytes);
  } catch (error) {
    if (/no available backend/.test(error.message)) throw noRuntime(error);
    throw new Error(`${file.name} is damaged, or is no ONNX model that a browser can run. This page needs the whole `
      + `model.onnx of an end-to-end export, so copy or export it again. (${error.message ?? error})`);
  }
  if (!session) throw new Error(`${file.name} names no classes. This page needs an end-to-end export of paddlekit's. ${EXPORT}`);
  const [input] = session.inputMetadata, reason = obstacle(input);
  if (reason) {
    await session.release();
    throw new Error(`${file.name} ${reason}`);
  }
  return {session, bands: input.shape[2], ...facts};
}

/** Gives the upright photo as a canvas. What is transparent lies on white, as in paddlekit. */
export async function openPhoto(file) {
  const bitmap = await createImageBitmap(file, {colorSpaceConversion: "none"}).catch(() => {
    throw new Error(`${file.name} is no image that this browser can read. This page needs a JPEG, PNG or WebP.`);
  });
  const photo = Object.assign(document.createElement("canvas"), {width: bitmap.width, height: bitmap.height});
  const pen = Object.assign(photo.getContext("2d", {willReadFrequently: true}), {fillStyle: "white"});
  pen.fillRect(0, 0, photo.width, photo.height);
  pen.drawImage(bitmap, 0, 0);
  bitmap.close();
  return photo;
}

/** Gives the graph's outputs, as tensors by name. */
export async function predict({session, bands}, photo) {
  const ort = await loadRuntime(), {width, height} = photo;
  try {
    const {data} = photo.getContext("2d").getImageData(0, 0, width, height), pixels = new Uint8Array(width * height * bands);
    for (let from = 0, to = 0; from < data.length; from += 4) {
      if (bands === 1) pixels[to++] = Math.round(0.299 * data[from] + 0.587 * data[from + 1] + 0.114 * data[from + 2]);
      else for (let band = 0; band < 3; band++) pixels[to++] = data[from + band];
    }
    return await session.run({image: new ort.Tensor("uint8", pixels, [height, width, bands])});
  } catch (error) {
    throw new Error(`The model failed on this photo of ${width}x${height}. It probably needs more memory than a browser gives. `
      + `Use: paddlekit serve MODEL (${error.message ?? error})`);
  }
}
