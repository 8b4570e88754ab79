// Helpers that build HTML and SVG elements. A string always becomes a text node, never markup.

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

// `numericHeadings` names the columns that are aligned to the right.
function table(header, rows, numericHeadings = []) {
  const attributes = header.map((heading) => (numericHeadings.includes(heading) ? { class: "number" } : {}));
  const row = (cellTag, cells) => html("tr", {}, cells.map((cell, column) => html(cellTag, attributes[column], cell)));
  const head = html("thead", {}, row("th", header));
  const body = html("tbody", {}, rows.map((cells) => row("td", cells)));
  return html("table", {}, head, body);
}

function figure(title, ...content) {
  return html("figure", {}, html("figcaption", {}, title), ...content);
}

// A box of limited height, with a scroll bar if its content is taller.
function scrollBox(content) {
  return html("div", { class: "tall" }, content);
}
