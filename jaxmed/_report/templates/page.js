"use strict";
const PAGE = 15;
const MOST_FINDINGS_AT_FIRST = 200;

// The page holds each table once, as the file that it downloads.
function readCsv(text) {
  const rows = [[]];
  const cells = /(?:"([^"]*(?:""[^"]*)*)"|([^,\r\n]*))(,|\r\n)/gy;
  for (const [, quoted, plain, end] of text.replace(/^\uFEFF/, "").matchAll(cells)) {
    rows.at(-1).push(plain ?? quoted.replaceAll('""', '"'));
    if (end !== ",") rows.push([]);
  }
  return rows.slice(1, -1);
}

// The file has an apostrophe before any text that a spreadsheet would run.
const asText = (cell) => cell.replace(/^'/, "");
const WORDS = { "": null, True: true, False: false, inf: Infinity, "-inf": -Infinity };
const asValue = (cell) => (cell in WORDS ? WORDS[cell] : Number(cell));

function readRows({ columns, csv }) {
  return readCsv(csv).map(([name, ...cells]) => {
    const read = (column, place) =>
      (["excluded", "members"].includes(column.name) ? asText : asValue)(cells[place]);
    return { name: asText(name), values: new Map(columns.map((c, i) => [c.name, read(c, i)])) };
  });
}

function shown(values, column) {
  const value = values.get(column);
  if (value === null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (column === "selection_frequency") return `${+(100 * value).toFixed(1)}%`;
  const bound = column === "p_value" && values.get("p_value_is_bound") ? "< " : "";
  if (Number.isInteger(value) && Math.abs(value) < 1e6) return bound + value;
  return bound + (Math.abs(value) < 0.001 ? value.toExponential(1) : value.toPrecision(3));
}

function order(column, direction) {
  const names = new Intl.Collator(undefined, { numeric: true });
  return (first, second) => {
    if (!column) return direction * names.compare(first.name, second.name);
    const [a, b] = [first, second].map((row) => row.values.get(column.name));
    // Empty cells come last in both directions.
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (a - b);
  };
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function drawRow(body, { name, values }, columns, isSought) {
  const isFinding = values.get("selected") === true || values.get("n_methods") > 0;
  const line = add(body, "tr", { className: isFinding ? "finding" : "" });
  add(line, "th", { scope: "row", textContent: name });
  if (values.get("excluded")) {
    const textContent = `Excluded before the analysis: ${values.get("excluded")}.`;
    add(line, "td", { colSpan: columns.length, textContent });
    return;
  }
  for (const column of columns) {
    add(line, "td", { textContent: shown(values, column.name) }).dataset.label = column.label;
  }
  if (values.get("members")) {
    const cell = add(add(body, "tr", { className: "members" }), "td", { colSpan: columns.length + 1 });
    const list = add(cell, "details", { open: isFinding || isSought });
    add(list, "summary", { textContent: "Members" });
    list.append(values.get("members"));
  }
}

function makeSearchable(section, data) {
  const [rows, columns] = [readRows(data), data.columns.filter((column) => column.label)];
  const [search, head, body, status, more] = ["input", "thead tr", "tbody", "[role=status]", ".more"]
    .map((selector) => section.querySelector(selector));
  const nFindings = rows.filter((row) => row.values.get("selected")).length;
  const first = Math.max(PAGE, Math.min(nFindings, MOST_FINDINGS_AT_FIRST));
  let limit = first;

  const draw = () => {
    const wanted = search.value.trim().toLowerCase();
    const has = (text) => text?.toLowerCase().includes(wanted);
    const matches = rows.filter((row) => has(row.name) || has(row.values.get("members")));
    // A short name must not be buried among the many that contain it.
    const isExact = (row) => row.name.toLowerCase() === wanted;
    matches.sort((a, b) => isExact(b) - isExact(a));
    body.replaceChildren();
    for (const row of matches.slice(0, limit)) drawRow(body, row, columns, wanted !== "");
    const nExcluded = matches.filter((row) => row.values.get("excluded")).length;
    const [n, m, k] = [Math.min(limit, matches.length), matches.length, nExcluded]
      .map((number) => number.toLocaleString("en"));
    status.textContent = matches.length
      ? `Showing ${n} of ${m}${nExcluded ? `, counting ${k} excluded` : ""}.`
      : `No name matches. ${section.querySelector(".remark")?.textContent ?? ""}`;
    more.hidden = matches.length <= limit;
  };

  [...head.children].forEach((cell, place) => {
    cell.querySelector("button").addEventListener("click", () => {
      const direction = cell.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.children) other.removeAttribute("aria-sort");
      cell.ariaSort = direction > 0 ? "ascending" : "descending";
      rows.sort(order(columns[place - 1], direction));
      draw();
    });
  });
  search.addEventListener("input", () => { limit = first; draw(); });
  more.addEventListener("click", () => { limit *= 4; draw(); });
  draw();
}

const dataOf = (table) => JSON.parse(table.querySelector("script").textContent);

for (const section of document.querySelectorAll(".searchable")) {
  makeSearchable(section, dataOf(section));
}

for (const button of document.querySelectorAll(".download")) {
  button.addEventListener("click", () => {
    const image = button.closest("figure")?.querySelector("img");
    const file = () => new Blob([dataOf(button.closest(".table")).csv], { type: "text/csv" });
    const href = image ? image.src : URL.createObjectURL(file());
    Object.assign(document.createElement("a"), { href, download: button.dataset.file }).click();
  });
}

document.querySelectorAll("h2:not(.minor)").forEach((heading, place) => {
  heading.id = `section-${place + 1}`;
  add(document.querySelector("nav"), "a", { href: `#${heading.id}`, textContent: heading.textContent });
});
