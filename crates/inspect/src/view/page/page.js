// The summary, and the map's controls.

function swatch(colour) {
  return el("span", { class: "swatch", style: colour ? `background: var(--${colour})` : false });
}

function summary() {
  const { warnings, lines, summary: { remarks, sizes } } = data;
  const share = ({ colour, bytes: size }) =>
    el("span", { style: `background: var(--${colour}); flex-grow: ${size}` });
  const line = ({ name, bytes: size, meaning, colour, role }) =>
    el("tr", { class: role },
      el("td", {}, swatch(colour), name),
      figures("td", bytes(size)),
      el("td", { class: "faint" }, meaning));
  const size = (blocks) =>
    el("tr", {}, figures("td", number(blocks.size), number(blocks.count), bytes(blocks.bytes)));
  return [
    warnings.map((text) => el("p", { class: "warning" }, `Warning: ${text}.`)),
    el("div", { id: "shares" }, lines.filter(({ role }) => role === "part").map(share)),
    el("div", { class: "columns" },
      el("table", { id: "lines" }, lines.map(line)),
      sizes.length > 0 && el("table", {},
        el("caption", {}, "The sizes that weigh most"),
        el("tr", {}, figures("th", "usable bytes", "blocks", "total")),
        sizes.map(size))),
    remarks.map((text) => el("p", { class: "remark" }, text)),
  ];
}

function controls() {
  const named = (id, label, more = {}) => ({ id, "aria-label": label, ...more });
  const legend = data.lines.filter(({ colour }) => COLOURS.includes(colour));
  return [
    el("div", { class: "toolbar" },
      el("select", named("strip", "Part of the heap"),
        data.strips.map(({ name }, index) => new Option(name, index))),
      el("button", named("zoom-in", "Zoom in"), "+"),
      el("button", named("zoom-out", "Zoom out"), "−"),
      el("button", { id: "whole" }, "Show all"),
      el("form", { id: "find" },
        el("input", named("address", "Go to address", { placeholder: "Go to address", size: 16 }))),
      el("span", { id: "legend", class: "faint" },
        legend.map(({ name, colour }) => el("span", {}, swatch(colour), name)))),
    el("canvas", named("overview", "The part in view")),
    el("canvas", named("map", "Map of the heap", { tabindex: 0 })),
    el("div", { class: "status" },
      el("output", { id: "detail" }, "Scroll to zoom, drag to move, point at a chunk to name it."),
      el("output", { id: "scale", class: "faint number" })),
  ];
}

function startExplorer() {
  const explorer = new Explorer();
  const map = $("map");
  const move = (rows) => explorer.show(explorer.from + rows * explorer.rowBytes, explorer.rowBytes);
  $("strip").onchange = () => explorer.open(Number($("strip").value));
  $("zoom-in").onclick = () => explorer.zoom(4);
  $("zoom-out").onclick = () => explorer.zoom(1 / 4);
  $("whole").onclick = () => explorer.show(0, Infinity);
  $("find").onsubmit = (event) => {
    event.preventDefault();
    explorer.find($("address").value.trim());
  };
  $("overview").onpointerdown = $("overview").onpointermove = ({ buttons, offsetX, target }) => {
    const middle = (explorer.strip.length * offsetX) / target.clientWidth;
    if (buttons) explorer.show(middle - (ROWS * explorer.rowBytes) / 2, explorer.rowBytes);
  };

  let grabbed = 0;
  map.onpointerdown = (event) => {
    grabbed = explorer.positionOf(event);
    explorer.describe(grabbed);
  };
  map.onpointermove = (event) => {
    const position = explorer.positionOf(event);
    if (event.buttons) explorer.show(explorer.from + grabbed - position, explorer.rowBytes);
    else explorer.describe(position);
  };
  map.ondblclick = (event) => explorer.zoom(4, explorer.positionOf(event));
  map.onwheel = (event) => {
    event.preventDefault();
    if (event.deltaY) explorer.zoom(1.4 ** -Math.sign(event.deltaY), explorer.positionOf(event));
  };
  map.onkeydown = (event) => {
    const action = {
      "+": () => explorer.zoom(2),
      "-": () => explorer.zoom(1 / 2),
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
    }[event.key];
    if (action) event.preventDefault();
    action?.();
  };
  window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => explorer.draw();

  // The strip with the most to see comes up first.
  const lengths = data.strips.map(({ runs }) => runs.length);
  explorer.open(lengths.indexOf(Math.max(...lengths)));
}

fill(document.body, {}, [summary(), data.strips.length > 0 && controls()]);
if (data.strips.length > 0) startExplorer();
