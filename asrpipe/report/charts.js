// Elements, tables and charts. A string always becomes a text node, never markup.
const COLOURS = ["#2f6fd0", "#d9730d", "#1f9668", "#b0469f", "#c23b3b", "#7d7a1c", "#5b57c9", "#14909e"];
const colour = (number) => COLOURS[number % COLOURS.length];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// `numeric` has the numbers of the columns that are set to the right.
function table(header, rows, numeric = []) {
  const row = (tag, cells) =>
    html("tr", {}, cells.map((cell, column) => html(tag, numeric.includes(column) ? { class: "number" } : {}, cell)));
  return html("table", {}, html("thead", {}, row("th", header)), html("tbody", {}, rows.map((cells) => row("td", cells))));
}

const figure = (title, ...content) => html("figure", {}, html("figcaption", {}, title), ...content);

function bar(share, shade) {
  return svg("svg", { width: 90, height: 10 }, svg("rect", { width: 90 * share, height: 10, rx: 2, fill: shade }));
}

function whisker(low, value, high, most, shade) {
  const x = (number) => (170 * number) / most;
  return svg("svg", { width: 170, height: 12, role: "img", "aria-label": "95% interval" },
    svg("line", { x2: 170, y1: 6, y2: 6, stroke: "var(--line)" }),
    svg("line", { x1: x(low), x2: x(high), y1: 6, y2: 6, stroke: shade, "stroke-width": 2 }),
    svg("circle", { cx: x(value), cy: 6, r: 4, fill: shade }));
}

// Round numbers from at or below `low` to at or above `high`.
function ticks(low, high, smallestStep = 0) {
  const rough = (high - low || Math.abs(high) || 1) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(smallestStep, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  const first = Math.floor(low / step), count = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({ length: count + 1 }, (_, number) => Number(((first + number) * step).toPrecision(6)));
}

// Each line is {name, points: [[x, y]], colour, dashed}.
function lineChart(title, xLabel, lines) {
  const points = lines.flatMap((line) => line.points);
  const range = (axis) => [Math.min, Math.max].map((pick) => points.reduce((a, point) => pick(a, point[axis]), points[0][axis]));
  const xs = ticks(...range(0), xLabel === "epoch" ? 1 : 0), ys = ticks(...range(1));
  const x = (value) => 36 + (304 * (value - xs[0])) / (xs.at(-1) - xs[0]);
  const y = (value) => 128 - (120 * (value - ys[0])) / (ys.at(-1) - ys[0]);
  const drawing = svg("svg", { viewBox: "0 0 350 166", role: "img", "aria-label": title },
    ys.map((tick) => svg("line", { x1: 36, x2: 340, y1: y(tick), y2: y(tick), stroke: "var(--line)" })),
    ys.map((tick) => svg("text", { x: 30, y: y(tick) + 4, "text-anchor": "end" }, tick)),
    xs.map((tick) => svg("text", { x: x(tick), y: 145, "text-anchor": "middle" }, tick)),
    svg("text", { x: 188, y: 162, "text-anchor": "middle" }, xLabel),
    lines.map((line) => svg("g", { fill: line.colour },
      svg("polyline", {
        points: line.points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "),
        fill: "none", stroke: line.colour, "stroke-width": 1.6, "stroke-dasharray": line.dashed ? "4 3" : "none",
      }),
      line.points.map(([a, b]) =>
        svg("circle", { cx: x(a), cy: y(b), r: 2 }, svg("title", {}, `${line.name}: ${b.toFixed(2)} at ${a}`))))));
  const key = (line) => html("span", {}, html("b", { style: `color: ${line.colour}` }, line.dashed ? "┅ " : "━ "), line.name);
  return figure(title, drawing, html("div", { class: "legend" }, lines.map(key)));
}
