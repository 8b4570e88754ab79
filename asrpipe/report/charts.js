// Charts, drawn as SVG: bars, confidence intervals and line charts.

const COLOURS = ["#2f6fd0", "#d9730d", "#1f9668", "#b0469f", "#c23b3b", "#7d7a1c", "#5b57c9", "#14909e"];
const GRID_COLOUR = "var(--line)";
const BAR_WIDTH = 60;
const INTERVAL_WIDTH = 140;
const CHART = { width: 350, height: 166 };
const PLOT = { left: 36, right: 340, top: 8, bottom: 128 }; // the part of a line chart inside its axis labels
const TICK_INTERVALS = 5; // roughly how many an axis has

function seriesColour(index) {
  return COLOURS[index % COLOURS.length];
}

// A horizontal bar. `share` is its length, from 0 to 1.
function bar(share, colour) {
  const rectangle = svg("rect", { width: BAR_WIDTH * share, height: 10, rx: 2, fill: colour });
  return svg("svg", { width: BAR_WIDTH, height: 10 }, rectangle);
}

// A dot at `value` on a line from `low` to `high`, on a scale from 0 to `scaleEnd`.
function intervalPlot(low, value, high, scaleEnd, colour) {
  const toX = (number) => (INTERVAL_WIDTH * number) / scaleEnd;
  const y = 6;
  const axis = svg("line", { x2: INTERVAL_WIDTH, y1: y, y2: y, stroke: GRID_COLOUR });
  const interval = svg("line", { x1: toX(low), x2: toX(high), y1: y, y2: y, stroke: colour, "stroke-width": 2 });
  const dot = svg("circle", { cx: toX(value), cy: y, r: 4, fill: colour });
  const attributes = { width: INTERVAL_WIDTH, height: 2 * y, role: "img", "aria-label": "95% interval" };
  return svg("svg", attributes, axis, interval, dot);
}

// Evenly spaced round numbers that span all the values. Their step is 1, 2 or 5 times a power of ten.
function axisTicks(values, minStep = 0) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const span = high - low || Math.abs(high) || 1; // never 0, even if all the values are equal
  const roughStep = span / TICK_INTERVALS;
  const powerOfTen = 10 ** Math.floor(Math.log10(roughStep));
  const factor = [1, 2, 5, 10].find((candidate) => candidate * powerOfTen >= roughStep);
  const step = Math.max(minStep, powerOfTen * factor);
  const first = Math.floor(low / step);
  const intervals = Math.max(1, Math.ceil(high / step) - first);
  const tick = (index) => Number(((first + index) * step).toPrecision(6)); // 0.3, and not 0.30000000000000004
  return Array.from({ length: intervals + 1 }, (_, index) => tick(index));
}

// A line chart with a legend. Each series is {name, points: [[x, y], ...], colour, dashed}.
// Each mark is {name, x, colour} for a vertical line, and with a `y` too for a ring.
function lineChart(title, xLabel, allSeries, marks) {
  const points = allSeries.flatMap((series) => series.points);
  const minXStep = xLabel === "epoch" ? 1 : 0;
  const xTicks = axisTicks(points.map(([x]) => x), minXStep);
  const yTicks = axisTicks(points.map(([, y]) => y));
  const toX = (x) => PLOT.left + ((PLOT.right - PLOT.left) * (x - xTicks[0])) / (xTicks.at(-1) - xTicks[0]);
  const toY = (y) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (y - yTicks[0])) / (yTicks.at(-1) - yTicks[0]);

  const gridLines = yTicks.map((tick) =>
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: toY(tick), y2: toY(tick), stroke: GRID_COLOUR }));
  const yTickLabels = yTicks.map((tick) => label(tick, PLOT.left - 6, toY(tick) + 4, "end"));
  const xTickLabels = xTicks.map((tick) => label(tick, toX(tick), PLOT.bottom + 17, "middle"));
  const xAxisLabel = label(xLabel, (PLOT.left + PLOT.right) / 2, PLOT.bottom + 34, "middle");
  const lines = allSeries.map((series) => seriesLine(series, toX, toY));
  const markShapes = marks.map((mark) => markShape(mark, toX, toY));

  const attributes = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title };
  const drawing = svg("svg", attributes, gridLines, yTickLabels, xTickLabels, xAxisLabel, lines, markShapes);
  const seriesLegend = allSeries.map((series) => legendEntry(series, series.dashed ? "┅" : "━"));
  const marksLegend = marks.map((mark) => legendEntry(mark, "y" in mark ? "◯" : "│"));
  return figure(title, drawing, html("div", { class: "legend" }, seriesLegend, marksLegend));
}

function label(text, x, y, anchor) {
  return svg("text", { x, y, "text-anchor": anchor }, text);
}

// The line of one series, and a dot with a tooltip at each point. `toX` and `toY` map values to coordinates.
function seriesLine({ name, points, colour, dashed }, toX, toY) {
  const line = svg("polyline", {
    points: points.map(([x, y]) => `${toX(x)},${toY(y)}`).join(" "),
    fill: "none",
    stroke: colour,
    "stroke-width": 1.6,
    "stroke-dasharray": dashed ? "4 3" : "none",
  });
  const dots = points.map(([x, y]) => {
    const tooltip = svg("title", {}, `${name}: ${y.toFixed(2)} at ${x}`);
    return svg("circle", { cx: toX(x), cy: toY(y), r: 2 }, tooltip);
  });
  return svg("g", { fill: colour }, line, dots);
}

function markShape({ name, x, y, colour }, toX, toY) {
  const style = { class: "mark", fill: "none", stroke: colour };
  const tooltip = svg("title", {}, name);
  if (y === undefined) return svg("line", { ...style, x1: toX(x), x2: toX(x), y1: PLOT.top, y2: PLOT.bottom }, tooltip);
  return svg("circle", { ...style, cx: toX(x), cy: toY(y), r: 6, "stroke-width": 2 }, tooltip);
}

function legendEntry({ name, colour }, symbol) {
  return html("span", {}, html("b", { style: `color: ${colour}` }, symbol), " ", name);
}
