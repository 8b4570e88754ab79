// Helpers that build HTML and SVG elements. A string always becomes a text node, never markup.

const MAX_NAME_LENGTH = 24; // in letters; a longer id or word is shortened

const byId = (id) => document.getElementById(id);

// Each child is a node, a string, a number, or an array of those.
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A button that looks like the text around it.
function textButton(content, onClick, attributes = {}) {
  const button = html("button", { class: "plain", ...attributes }, content);
  button.onclick = onClick;
  return button;
}

// The text without its middle if it is long, since ids often share a start. A letter keeps its combining marks.
function shortened(text) {
  if (text.length <= MAX_NAME_LENGTH) return text;
  const letters = Array.from(new Intl.Segmenter().segment(text), ({ segment }) => segment);
  if (letters.length <= MAX_NAME_LENGTH) return text;
  const kept = MAX_NAME_LENGTH / 2 - 1;
  return [...letters.slice(0, kept), "…", ...letters.slice(-kept)].join("");
}

// A short form of some text in any script, with the whole of it in a tooltip.
function shortName(text) {
  return html("bdi", { title: text }, shortened(text));
}

// The same, but a click also shows the whole text, for those who have no mouse or want to copy it.
function expandableName(text) {
  const name = shortName(text);
  if (name.textContent === text) return name;
  return textButton(name, () => name.replaceChildren(name.textContent === text ? shortened(text) : text));
}

// A column is {title, cell, kind}. `cell` gives an item's content, and `kind` is the cells' class in page.css.
// A column may also have a `heading`, which is shown in the place of its title.
function table(columns, items) {
  const headings = columns.map(({ title, heading, kind = "" }) => html("th", { class: kind }, heading ?? title));
  const head = html("thead", {}, html("tr", {}, headings));
  return html("table", {}, head, html("tbody", {}, tableRows(columns, items)));
}

// In a narrow window, page.css shows each cell's `data-title` in the place of the headings.
function tableRows(columns, items) {
  const cellOf = (item, { title, cell, kind = "" }) => html("td", { class: kind, "data-title": title }, cell(item));
  return items.map((item) => html("tr", {}, columns.map((column) => cellOf(item, column))));
}

function numberColumn(title, cell) {
  return { title, cell, kind: "number" };
}

function nameColumn(title, field) {
  return { title, cell: (item) => expandableName(item[field]), kind: "name" };
}

function figure(title, ...content) {
  return html("figure", {}, html("figcaption", {}, title), ...content);
}

// A box of limited height, with a scroll bar if its content is taller.
function scrollBox(content) {
  return html("div", { class: "tall" }, content);
}

// A player for an utterance, if the experiment's report has its audio.
function audioPlayer(experiment, set, id) {
  const clips = experiment.audio[set] ?? {};
  if (!Object.hasOwn(clips, id)) return "";
  const player = html("audio", { controls: "", src: `data:audio/mpeg;base64,${clips[id]}` });
  player.onplay = () => {
    for (const other of document.querySelectorAll("audio")) if (other !== player) other.pause();
  };
  return player;
}
