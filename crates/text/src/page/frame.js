"use strict";

const [title, data] = JSON.parse(document.getElementById("data").textContent);
document.title = title;

/** Gives `node` attributes, listeners (`onclick`) and children. Strings become text, never markup. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== undefined && child !== null && child !== false) node.append(child);
  }
  return node;
}

function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function number(value) {
  return value.toLocaleString("en-US");
}

/** A size, as the command prints it: exact below 10 KiB and to three figures above. */
function bytes(size) {
  if (size < 10240 && (size === 0 || size % 1024 !== 0)) return `${size} B`;
  const power = Math.floor(Math.log2(size) / 10);
  const value = size / 1024 ** power;
  const decimals = Number.isInteger(value) || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${"KMGTPE"[power - 1]}iB`;
}

function hex(address) {
  return `0x${address.toString(16)}`;
}

/** Cells of a table, aligned as numbers are. */
function figures(tag, ...texts) {
  return texts.map((text) => el(tag, { class: "number" }, text));
}

/** A canvas cannot read a variable that depends on the colour scheme, but an element can. */
function colourOf(name) {
  const sample = document.body.appendChild(el("span", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(sample);
  sample.remove();
  return color;
}

/** An entry in the key of a chart. */
function keyEntry(colour, text) {
  return el("span", { class: "key", style: `--hue: var(--${colour})` }, text);
}

function multiples(step, first, last) {
  const skipped = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - skipped + 1 }, (_, n) => (skipped + n) * step);
}

/** A chart's lines and labels for sizes up to `highest`, which `y` places. */
function sizeAxis(highest, y, left, width) {
  const step = 2 ** Math.ceil(Math.log2(Math.max(1, highest / 6)));
  return multiples(step, 0, highest).map((size) => [
    svg("path", { class: "grid", d: `M${left} ${y(size)}h${width}` }),
    svg("text", { x: left - 8, y: y(size) + 4, "text-anchor": "end" }, bytes(size)),
  ]);
}

document.body.append(el("h1", {}, title));
