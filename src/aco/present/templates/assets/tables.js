// Sorts and filters tables and the tree of layers, and fits tables to a narrow screen.
"use strict";

const FIRST_ROWS = 12;

function filterBox(before, text, onInput) {
  const box = element("input", { type: "search", className: "filter", placeholder: "Filter", value: text });
  box.setAttribute("aria-label", "Filter the rows");
  box.addEventListener("input", () => onInput(box.value));
  before.before(box);
  return box;
}

const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const hasAll = (text, words) => words.every((word) => text.includes(word));
const textOf = (node) => `${node.textContent} ${node.querySelector("[title]")?.title ?? ""}`.toLowerCase();

// `choices` holds what the user has chosen, so that a live page can hand them to a table's successor.
function setUpTable(table, choices = { text: "" }) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const rest = element("button", { className: "rest", type: "button", hidden: true });
  table.choices = choices;

  function show() {
    const words = wordsOf(choices.text), most = choices.showsAll || body.rows.length <= FIRST_ROWS + 3 ? Infinity : FIRST_ROWS;
    let matches = 0;
    for (const row of body.rows) row.hidden = (words.length > 0 && !hasAll(textOf(row), words)) || ++matches > most;
    rest.hidden = matches > 0 && matches <= most;
    rest.disabled = matches === 0;
    rest.textContent = matches ? `Show all ${matches.toLocaleString("en")}` : "No row matches";
    requestAnimationFrame(() => fit(table));
  }

  function sort() {
    const heading = headings.find((cell) => cell.textContent === choices.heading);
    if (!heading) return;
    const numeric = heading.classList.contains("number"), { sign } = choices;
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return [numeric ? parseFloat(cell.dataset.value ?? cell.textContent.replaceAll(",", "")) : cell.textContent, row];
    });
    const collator = new Intl.Collator("en", { numeric: true });
    // What is unknown comes last, whichever the direction.
    keyed.sort(([a], [b]) => (numeric ? isNaN(a) - isNaN(b) || sign * (a - b) || 0 : sign * collator.compare(a, b)));
    body.append(...keyed.map(([, row]) => row));
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  }

  if (body.rows.length < 2) return;
  for (const heading of headings.filter((cell) => cell.textContent)) {
    heading.replaceChildren(element("button", { type: "button", textContent: heading.textContent }));
    heading.addEventListener("click", () => {
      choices.sign = choices.heading === heading.textContent ? -choices.sign : heading.classList.contains("number") ? -1 : 1;
      choices.heading = heading.textContent;
      sort();
      show();
    });
  }
  if (body.rows.length > 8 || choices.text) filterBox(table.parentNode, choices.text, (text) => ((choices.text = text), show()));
  rest.addEventListener("click", () => ((choices.showsAll = true), show()));
  table.parentNode.after(rest);
  sort();
  show();
}

// A table that is wider than its place first wraps its text. If that is not enough, each row becomes a block of labelled cells.
function fit(table) {
  const isTooWide = () => table.parentNode.scrollWidth > table.parentNode.clientWidth;
  table.classList.remove("wrapped", "stacked");
  if (!isTooWide()) return;
  table.classList.add("wrapped");
  if (!isTooWide()) return;
  const labels = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const row of table.tBodies[0].rows) for (const cell of row.cells) cell.dataset.label = labels[cell.cellIndex];
  table.classList.replace("wrapped", "stacked");
}

const widths = new ResizeObserver((changes) => {
  for (const { target, contentRect } of changes) {
    if (target.fittedTo !== contentRect.width) requestAnimationFrame(() => fit(target.firstElementChild));
    target.fittedTo = contentRect.width;
  }
});

function setUpTables(region, earlier = []) {
  region.querySelectorAll("table.sortable").forEach((table) => setUpTable(table, earlier.find((own) => own.id === table.id)?.choices));
  region.querySelectorAll(".scroll > table").forEach((table) => (fit(table), widths.observe(table.parentNode)));
}

// A row names its kernels by their numbers in a list of full names, since those are long and repeat.
async function setUpTree(tree) {
  const names = await unpack(tree.nextElementSibling.textContent), lowered = names.map((name) => name.toLowerCase());
  const kernelsOf = (row) => row.dataset.kernels?.split(" ") ?? [];
  const branches = [...tree.querySelectorAll("details")];
  let wereOpen = null;

  function narrow(branch, words) {
    const own = branch.matches("details") ? branch.firstElementChild : branch, text = textOf(own);
    const matches = hasAll(text, words) || kernelsOf(own).some((number) => hasAll(text + lowered[number], words));
    const inner = branch === own ? [] : [...branch.children].slice(1);
    const found = inner.filter((child) => narrow(child, matches ? [] : words)).length > 0;
    if (branch !== own && words.length) branch.open = found && !matches;
    own.classList.toggle("found", matches && words.length > 0);
    branch.hidden = !matches && !found;
    return !branch.hidden;
  }

  const none = element("p", { className: "muted", textContent: "No row matches", hidden: true });
  tree.parentNode.after(none);
  const box = filterBox(tree.parentNode, "", (text) => {
    const words = wordsOf(text);
    wereOpen ??= branches.filter((branch) => branch.open);
    none.hidden = [...tree.children].slice(1).filter((branch) => narrow(branch, words)).length > 0;
    if (words.length) return;
    // What was open before the filter is open again, and the way to what it found stays open.
    for (const branch of wereOpen) branch.open = true;
    wereOpen = null;
  });
  tree.addEventListener("pointerover", ({ target }) => {
    const [number, ...others] = target.matches(".name") ? kernelsOf(target.parentNode) : [];
    if (number && !others.length) target.title = names[number].slice(0, 600);
  });
  onAddress((address) => {
    if (!address.has("layer")) return;
    box.value = address.get("layer");
    box.dispatchEvent(new Event("input"));
    const section = tree.closest("section");
    section.scrollIntoView();
    section.querySelector(".found")?.scrollIntoView({ block: "nearest" });
  });
}

setUpTables(document);
document.querySelectorAll(".tree").forEach(setUpTree);
