// `data` has a film for each process: its first picture, and a scene for each call with what changed.

/** How many chunks of a region, and members of a bin, are drawn at once. */
const MAX_CHUNKS = 240;
const MAX_MEMBERS = 8;
/** A slab's slots are cells of this many pixels, in rows of this many. */
const CELL = 5;
const CELLS_A_ROW = 64;

const keyOf = (layer, start) => `${layer} ${start}`;
const holds = (shape, address) => address >= shape.start && address < shape.start + shape.size;
const isWithin = (outer, shape) => holds(outer, shape.start);

let film;
/** The pieces after `position` scenes, and for each of those scenes the pieces that it replaced. */
let shapes;
let position;
let undoing;

function load(index) {
  film = data[index];
  shapes = new Map(film.first.map((shape) => [keyOf(shape.layer, shape.start), shape]));
  [position, undoing] = [0, []];
  slider.max = film.scenes.length;
  const names = ["before the first call", ...film.scenes.map((scene) => scene.heading)];
  calls.replaceChildren();
  names.forEach((name, at) => calls.append(el("div", { onclick: () => go(at), title: name }, name)));
  go(1);
}

/** Makes each key's piece what `changes` says, and returns the changes that undo that. */
function apply(changes) {
  return changes.map(([key, shape]) => {
    const old = shapes.get(key);
    if (shape) shapes.set(key, shape);
    else shapes.delete(key);
    return [key, old];
  });
}

function go(wanted) {
  const target = Math.max(0, Math.min(wanted, film.scenes.length));
  for (; position > target; position--) apply(undoing.pop());
  for (; position < target; position++) {
    const { gone, changed } = film.scenes[position];
    const removals = gone.map((key) => [keyOf(...key)]);
    undoing.push(apply([...removals, ...changed.map((shape) => [keyOf(shape.layer, shape.start), shape])]));
  }
  slider.value = position;
  back.disabled = position === 0;
  forward.disabled = position === film.scenes.length;
  calls.querySelector(".current")?.classList.remove("current");
  calls.children[position].classList.add("current");
  calls.children[position].scrollIntoView({ block: "nearest" });
  draw(film.scenes[position - 1]);
}

function draw(scene) {
  words.replaceChildren(scene ? drawWords(scene) : "The heap before the first call that is told.");
  const changed = new Set(scene?.changed);
  const sorted = [...shapes.values()].sort((a, b) => a.start - b.start);
  const [regions, chunks, slots] = ["region", "chunk", "slot"].map((name) => sorted.filter((it) => it.layer === name));
  const view = { changed, slots, block: scene?.block, flipped: new Set(scene?.marked) };
  const arenas = regions.filter((region) => region.look !== "mapping");
  const atBreak = arenas.findLast((arena) => arena.look === "brk");
  const mapped = chunks.filter((chunk) => !arenas.some((arena) => isWithin(arena, chunk)));
  heap.replaceChildren(
    ...arenas.map((arena) => drawArena(arena, arena === atBreak, chunks.filter((it) => isWithin(arena, it)), view)),
    mapped.length === 0 ? "" : el("section", {}, el("h2", {}, "mappings of their own"), drawChunks(mapped, view)),
    film.has_bins ? drawBins(sorted, changed) : "",
  );
  (heap.querySelector(".own") ?? heap.querySelector(".chunk.changed"))?.scrollIntoView({ block: "nearest" });
}

function drawWords(scene) {
  const { place, code } = scene.site;
  const line = ({ topic, text }) => el("tr", {}, el("th", {}, topic), el("td", {}, text));
  return el("div", {},
    el("b", { class: "mono" }, scene.heading),
    el("span", { id: "site" }, place),
    el("table", {}, code && line({ topic: "source", text: el("span", { class: "mono" }, code) }), scene.lines.map(line)));
}

function drawArena(arena, isAtBreak, chunks, view) {
  const end = arena.start + arena.size;
  const toScale = (chunk) => el("i", { class: chunk.look, style: `flex: ${chunk.size}` });
  const drawn = drawChunks(chunks, { ...view, hasNeighbours: true });
  drawn.append(el("div", { class: "end" }, isAtBreak ? "the break" : "its end", el("div", { class: "mono" }, hex(end))));
  return el("section", {},
    el("h2", {}, arena.status, el("span", { class: "faint" }, `${number(arena.size)} bytes from ${hex(arena.start)}`)),
    chunks.length <= MAX_CHUNKS && el("div", { class: "scale", title: "to scale" }, chunks.map(toScale)),
    drawn);
}

/** The chunks around the call's own, or else the first that has changed. */
function drawChunks(chunks, view) {
  const own = chunks.findIndex((chunk) => holds(chunk, view.block));
  const middle = own >= 0 ? own : chunks.findIndex((chunk) => view.changed.has(chunk));
  const from = Math.max(0, Math.min(middle - MAX_CHUNKS / 2, chunks.length - MAX_CHUNKS));
  const others = (count) => count > 0 && el("div", { class: "faint" }, `… ${number(count)} more …`);
  return el("div", { class: "chunks" },
    others(from),
    chunks.slice(from, from + MAX_CHUNKS).map((chunk, at) => drawChunk(chunk, chunks[from + at - 1], view)),
    others(chunks.length - from - MAX_CHUNKS));
}

function drawChunk(chunk, below, { changed, block, slots, flipped, hasNeighbours }) {
  const bit = `P=${Number(below?.looks_in_use ?? true)}`;
  return el("div", { class: `chunk ${chunk.look}${changed.has(chunk) ? " changed" : ""}${holds(chunk, block) ? " own" : ""}` },
    el("header", {},
      number(chunk.size),
      hasNeighbours && el("span", { title: "PREV_INUSE", class: flipped.has(chunk.start) && "flipped" }, bit)),
    el("div", { class: "mono" }, hex(chunk.address), chunk.since && chunk.look !== "top" && el("span", { class: "faint" }, ` #${chunk.since}`)),
    el("div", {}, chunk.status),
    chunk.slots && drawSlots(chunk, slots.filter((slot) => isWithin(chunk, slot))));
}

function drawSlots(slab, taken) {
  const { size, count } = slab.slots;
  const canvas = el("canvas", { width: CELLS_A_ROW * CELL, height: Math.ceil(count / CELLS_A_ROW) * CELL });
  const pen = canvas.getContext("2d");
  const paint = (index) =>
    pen.fillRect((index % CELLS_A_ROW) * CELL, Math.floor(index / CELLS_A_ROW) * CELL, CELL - 1, CELL - 1);
  pen.fillStyle = colours.free;
  for (let index = 0; index < count; index++) paint(index);
  for (const slot of taken) {
    pen.fillStyle = colours[slot.look];
    paint((slot.address - slab.address) / size);
  }
  return canvas;
}

function drawBins(all, changed) {
  const bins = new Map(film.unshown.map(([bin, unshown]) => [bin.label, { ...bin, unshown, members: [] }]));
  for (const shape of all.filter((it) => it.bin)) {
    if (!bins.has(shape.bin.label)) bins.set(shape.bin.label, { ...shape.bin, unshown: 0, members: [] });
    bins.get(shape.bin.label).members.push(shape);
  }
  const member = (shape, at) => [
    at > 0 && " → ",
    el("span", { class: `member mono ${shape.look}${changed.has(shape) ? " changed" : ""}` }, hex(shape.address),
      shape.bin.is_mixed && ` (${number(shape.size)})`),
  ];
  const row = ({ label, members, unshown }) => {
    const newest = members.sort((a, b) => b.recency - a.recency).slice(0, MAX_MEMBERS);
    const others = members.length - newest.length + unshown;
    const more = others > 0 && `${newest.length > 0 ? " and " : ""}${number(others)} not shown`;
    return el("tr", {}, el("th", {}, label), el("td", {}, newest.map(member), more));
  };
  const byRank = (a, b) => a.rank.map((part, at) => part - b.rank[at]).find(Boolean) ?? 0;
  return el("section", { id: "bins" },
    el("h2", {}, "bins", el("span", { class: "faint" }, bins.size > 0 ? "each from its newest" : "all empty")),
    el("table", {}, [...bins.values()].sort(byRank).map(row)));
}

const colours = { used: colourOf("blue"), tcache: colourOf("orange"), free: colourOf("rule") };
const back = el("button", { id: "back", onclick: () => go(position - 1) }, "← Back");
const forward = el("button", { id: "forward", onclick: () => go(position + 1) }, "Next →");
const slider = el("input", { type: "range", min: 0, "aria-label": "call", oninput: () => go(slider.valueAsNumber) });
const chooser = el("select", { "aria-label": "process", onchange: () => load(chooser.selectedIndex) },
  data.map((it) => el("option", {}, it.title)));
const calls = el("div", { id: "calls", class: "mono" });
const words = el("div", { id: "words", "aria-live": "polite" });
const heap = el("div", { id: "heap" });
const key = el("div", { id: "key", class: "faint" },
  "Each chunk shows its size, its PREV_INUSE bit (P), its block and the call that last changed it. Those that this call changed are outlined.");

if (data.length === 0) {
  document.body.append("There was no call to tell.");
} else {
  document.body.append(
    el("nav", {}, data.length > 1 && chooser, back, forward, slider),
    el("main", {}, calls, el("div", { id: "scene" }, words, heap, key)));
  addEventListener("keydown", (event) => {
    const target = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined || event.altKey || event.target === chooser) return;
    event.preventDefault();
    go(target);
  });
  load(0);
}
