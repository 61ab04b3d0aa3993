const HUES = ["blue", "green", "red", "purple"];
const [LEFT, RIGHT, TOP, BOTTOM] = [72, 40, 10, 356];

const { calls, policies, in_use: inUse } = data;
const highest = Math.max(1, ...policies.flatMap(({ extent }) => extent.points));

const chart = svg("svg", { id: "chart", role: "img", "aria-label": "Each policy's extent, from call to call" });
const cursor = svg("path", { class: "cursor" });
const reading = el("p", { id: "reading" });
const width = () => chart.getBoundingClientRect().width - LEFT - RIGHT;
const x = (call) => LEFT + (width() * Math.min(call, calls)) / Math.max(1, calls);
const y = (size) => BOTTOM - ((BOTTOM - TOP) * size) / highest;

/** A timeline's point is its highest value in a run of calls, so it is drawn as a step. */
function outline({ points, calls_per_point: run }) {
  return points.map((size, index) => `V${y(size)}H${x((index + 1) * run)}`).join("");
}

function draw() {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, calls / 4)));
  const callStep = power * ([5, 2].find((times) => times * power <= calls / 4) ?? 1);
  // Policies often tie, so each line is thinner than the one that it may cover.
  const line = ({ extent }, index) =>
    svg("path", { class: "policy", style: `--hue: var(--${HUES[index]}); stroke-width: ${4 - index * 0.9}`, d: `M${LEFT} ${BOTTOM}${outline(extent)}` });
  chart.replaceChildren();
  fill(chart, {}, [
    sizeAxis(highest, y, LEFT, width()),
    multiples(callStep, 0, calls).map((call) =>
      svg("text", { x: x(call), y: BOTTOM + 17, "text-anchor": "middle" }, number(call))),
    svg("path", { class: "in-use", d: `M${LEFT} ${BOTTOM}${outline(inUse)}V${BOTTOM}` }),
    policies.map(line),
    cursor,
  ]);
}

/** Shows the key, with the values at `call` if there is one. */
function read(call) {
  const value = ({ points, calls_per_point: run }) => (call ? ` ${bytes(points[Math.floor((call - 1) / run)])}` : "");
  reading.replaceChildren(
    ...policies.map(({ name, extent }, index) => keyEntry(HUES[index], name + value(extent))),
    keyEntry("rule", `in use${value(inUse)}`),
    el("span", { class: "faint" }, call ? `at call ${number(call)}` : ""));
  cursor.setAttribute("d", call ? `M${x(call)} ${TOP}V${BOTTOM}` : "");
}

fill(chart, {
  onpointermove({ clientX }) {
    const part = (clientX - chart.getBoundingClientRect().left - LEFT) / width();
    read(Math.min(calls, Math.max(1, Math.ceil(part * calls))));
  },
  onpointerleave: () => read(0),
}, []);

const row = ({ name, cells }, index) =>
  el("tr", {}, el("td", {}, keyEntry(HUES[index], name)), figures("td", ...cells));
document.body.append(
  el("p", {}, data.summary),
  el("table", { id: "policies" },
    el("tr", {}, el("th", {}, "policy"), figures("th", ...data.columns.map(([name]) => name))),
    policies.map(row)),
  el("table", { id: "meanings" }, data.columns.map(([name, meaning]) => el("tr", {}, el("th", {}, name), el("td", {}, meaning)))),
  el("h2", {}, "Extent, from call to call"),
  reading,
  chart,
);
addEventListener("resize", draw);
draw();
read(0);
