const ROW = 18;

const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const seconds = (time) => `${time.toFixed(3)} s`;

/** The heap and the resident memory. Dragging over it gives the options for that window. */
function timeline({ start, step, from, heap, resident }) {
  const chart = svg("svg", { id: "timeline", role: "img", "aria-label": "Memory over time" });
  const hint = "Drag to choose a window.";
  const [reading, options] = [el("span"), el("span", { id: "options", class: "faint" }, hint)];
  const [left, top, bottom] = [72, 8, 168];
  const [length, highest] = [heap.length * step, Math.max(1, ...heap, ...resident)];
  const span = () => chart.getBoundingClientRect().width - left - 30;
  const x = (time) => left + (span() * (time - start)) / length;
  const y = (size) => bottom - ((bottom - top) * size) / highest;
  const timeAt = ({ clientX }) => {
    const part = (clientX - chart.getBoundingClientRect().left - left) / span();
    return start + length * Math.min(1, Math.max(0, part));
  };
  const outline = (sizes, first = 0) =>
    sizes.slice(first).map((size, index) => `V${y(size)}H${x(start + (first + index + 1) * step)}`).join("");
  // Resident memory is not zero before it is first read, but unknown.
  const firstRead = resident.findIndex((size) => size > 0);

  let [chosen, anchor] = [from === null ? null : [Math.max(from, start), start + length], null];
  function draw() {
    const power = 10 ** Math.floor(Math.log10(length / 4));
    const timeTick = power * [5, 2, 1].find((times) => times * power <= length / 3.99);
    chart.replaceChildren();
    fill(chart, {}, [
      sizeAxis(highest, y, left, span()),
      multiples(timeTick, start, start + length).map((time) =>
        svg("text", { x: x(time), y: bottom + 17, "text-anchor": "middle" }, `${+time.toPrecision(6)} s`),
      ),
      svg("path", { class: "heap", d: `M${left} ${bottom}${outline(heap)}V${bottom}` }),
      firstRead >= 0 && svg("path", {
        class: "resident",
        d: `M${x(start + firstRead * step)} ${y(resident[firstRead])}${outline(resident, firstRead)}`,
      }),
      chosen && svg("path", { class: "window", d: `M${x(chosen[0])} ${top}H${x(chosen[1])}V${bottom}H${x(chosen[0])}` }),
    ]);
  }
  fill(chart, {
    onpointerdown: (event) => (anchor = timeAt(event)),
    onpointermove(event) {
      const time = timeAt(event);
      const index = Math.min(heap.length - 1, Math.floor((time - start) / step));
      const known = resident[index] > 0 ? `, ${bytes(resident[index])} resident` : "";
      reading.textContent = `At ${seconds(time)}: ${bytes(heap[index])} in use${known}. `;
      if (!event.buttons) anchor = null;
      if (anchor === null) return;
      chosen = [Math.min(anchor, time), Math.max(anchor, time)];
      options.textContent = `To see what grew, report with --from ${chosen[0].toFixed(3)} --to ${chosen[1].toFixed(3)}`;
      draw();
    },
  }, []);
  document.body.append(chart, el("p", { class: "status" }, keyEntry("blue", "In use"), keyEntry("orange", "Resident"), reading, options));
  addEventListener("resize", draw);
  draw();
}

/** The flame graph of one measure, as a tree with the widest callee first. */
function treeOf({ total, frames }) {
  const nodes = [{ name: "all", place: "", weight: total, depth: 0, children: [] }];
  for (const [parent, name, weight] of frames) {
    const [caller, [text, place]] = [nodes[parent], data.names[name]];
    nodes.push({ name: text, place, weight, caller, depth: caller.depth + 1, children: [] });
    caller.children.push(nodes.at(-1));
  }
  for (const node of nodes) node.children.sort((a, b) => b.weight - a.weight);
  return nodes;
}

const heading = el("h2");
const status = el("p", { id: "status", class: "status mono" });
const flame = el("div", { id: "flame" });
const sites = el("table", { id: "sites" });
const search = el("input", { id: "search", type: "search", placeholder: "Search functions and files", oninput: draw });
const tabs = data.views.map((view) => el("button", { onclick: () => show(view) }, view.name));
let view, nodes, focus;

const matches = ({ name, place }) =>
  search.value !== "" && `${name} ${place}`.toLowerCase().includes(search.value.toLowerCase());
const weighed = (weight) =>
  `${view.countsBlocks ? `${number(weight)} blocks` : bytes(weight)} (${percent(weight, nodes[0].weight)})`;

function show(chosen) {
  [view, nodes] = [chosen, treeOf(chosen.flame)];
  focus = nodes[0];
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === view.name);
  heading.textContent = `${view.section.title}: ${view.section.summary}`;
  draw();
}

function draw() {
  drawFlame();
  drawSites();
  tellOfSearch();
}

function tellOfSearch() {
  // A match inside another is counted already.
  let found = 0;
  for (const node of nodes.slice(1)) {
    node.isFound = node.caller.isFound || matches(node);
    if (node.isFound && !node.caller.isFound) found += node.weight;
  }
  const pruned = view.flame.isPruned ? " The narrowest frames are left out." : "";
  status.textContent = (search.value ? `Found: ${weighed(found)}.` : "Click a frame to zoom.") + pruned;
}

function drawFlame() {
  const box = (node, left, width, kind) => {
    const tint = 22 + ([...node.name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt()) % 997, 0) % 28);
    const attributes = {
      class: matches(node) && node.caller ? "match" : kind,
      style: `left: ${100 * left}%; width: ${100 * width}%; top: ${node.depth * ROW}px; --tint: ${tint}%`,
      title: `${node.name}\n${node.place}\n${weighed(node.weight)}`,
      onpointerenter: () => (status.textContent = `${weighed(node.weight)}  ${node.name}  ${node.place}`),
      onpointerleave: tellOfSearch,
      onclick() {
        focus = node;
        drawFlame();
      },
    };
    return el("div", attributes, node.name);
  };
  const boxes = document.createDocumentFragment();
  for (let node = focus.caller; node; node = node.caller) boxes.append(box(node, 0, 1, "outer"));

  const narrowest = focus.weight / Math.max(flame.clientWidth, 100);
  let rows = 1;
  for (const waiting = [[focus, 0]]; waiting.length > 0; ) {
    let [node, left] = waiting.pop();
    boxes.append(box(node, left, focus.weight ? node.weight / focus.weight : 1));
    rows = Math.max(rows, node.depth + 1);
    for (const child of node.children.filter(({ weight }) => weight >= narrowest)) {
      waiting.push([child, left]);
      left += child.weight / focus.weight;
    }
  }
  flame.style.height = `${rows * ROW}px`;
  flame.replaceChildren(boxes);
}

function drawSites() {
  const row = (line) =>
    el("tr", { class: line.is_site && "site" },
      figures("td", line.bytes, line.blocks, line.share),
      el("td", { class: "frame mono" },
        el("div", { class: matches(line) && "match" },
          el("span", { class: "name", title: line.name }, line.indent, line.name),
          el("span", { class: "faint" }, line.place),
          line.via && el("span", { class: "via faint", title: line.via }, `via ${line.via}`),
        ),
      ),
    );
  const titles = el("tr", {}, figures("th", "bytes", "blocks", "share"), el("th", {}, "site and callers"));
  sites.replaceChildren(titles, ...view.section.lines.map(row));
}

function sizes(ranges) {
  const most = Math.max(...ranges.map(([, , blocks]) => blocks));
  const row = ([upTo, size, blocks]) =>
    el("tr", {},
      figures("td", bytes(upTo), bytes(size), number(blocks)),
      el("td", {}, el("div", { class: "share", style: `width: ${(300 * blocks) / most}px` })),
    );
  return el("table", { id: "sizes" }, el("tr", {}, figures("th", "up to", "bytes", "blocks")), ranges.map(row));
}

document.body.append(...data.caveats.map((text) => el("p", { class: "caveat" }, text)));
timeline(data.timeline);
document.body.append(el("div", { class: "bar" }, tabs, search), heading, status, flame);
document.body.append(el("h2", {}, "Sites"), sites, el("h2", {}, "Sizes"), sizes(data.sizes));
show(data.views.find(({ name }) => name === data.first));
