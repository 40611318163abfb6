// The flame graph: callers are above, and a frame's width is its time. web/flame.py says what the data holds.
"use strict";

const STATES = ["running", "waiting", "awaiting"], FLAME_ROW = 20, NARROWEST = 0.002;

const newFrame = (number, parent) => ({ number, parent, ns: 0, states: [0, 0, 0], lines: new Map(), inner: new Map() });

// Merges stacks by function. With `isBrief`, library frames are kept only inside the program's own innermost one.
function growFlame(data, rows, isWanted, isBrief) {
  const root = newFrame(-1, null), isOwn = (frame) => data.functions[data.frames[frame][0]][2];
  rows.ns.forEach((ns, row) => {
    if (!isWanted(row)) return;
    const stack = data.stacks[rows.stack[row]], last = isBrief ? stack.findLastIndex(isOwn) : -1;
    let node = root;
    const add = () => ((node.ns += ns), (node.states[rows.state[row]] += ns));
    add();
    stack.forEach((frame, depth) => {
      if (depth < last && !isOwn(frame)) return;
      const [number, line] = data.frames[frame];
      if (!node.inner.has(number)) node.inner.set(number, newFrame(number, node));
      node = node.inner.get(number);
      add();
      node.lines.set(line, (node.lines.get(line) ?? 0) + ns);
    });
  });
  return root;
}

async function setUpFlame(section) {
  const data = await unpack(section.querySelector("script").textContent);
  const [menu, search, brief, awaits] = ["select", "[type=search]", "[name=brief]", "[name=awaits]"].map((own) => section.querySelector(own));
  const graph = section.querySelector(".flame"), readout = section.querySelector("#framed"), hint = readout.textContent;
  const { ids, labels, listed } = data.steps, option = (textContent, value) => element("option", { textContent, value });
  let root, zoomed;
  ids.forEach((id) => sampledSteps.add(id));
  menu.append(...data.choices.map(({ label, key }) => option(label, key)), ...ids.slice(0, listed).map((id, i) => option(labels[i], id)));
  awaits.parentNode.hidden = !data.choices.some(({ state }) => state.includes(2));

  const nameOf = (node) => (node.parent ? data.functions[node.number][0] : menu.selectedOptions[0].textContent);
  const share = (ns, whole) => `${((100 * ns) / whole).toFixed(1)}%`;

  function describe(node) {
    if (!node) {
      readout.replaceChildren(root.ns ? hint : "No sample was taken while these steps ran or waited.");
      if (sampledSteps.has(menu.value)) readout.append(" ", element("a", { href: `#step=${menu.value}`, textContent: "Show this step on the timeline" }));
      return;
    }
    const lines = [...node.lines].filter(([line]) => line).sort((a, b) => b[1] - a[1]).slice(0, 3);
    const states = STATES.map((state, i) => node.states[i] && `${share(node.states[i], node.ns)} ${state}`).filter(Boolean);
    const where = lines.map(([line, ns]) => (node.lines.size > 1 ? `${line} (${share(ns, node.ns)})` : line)).join(", ");
    readout.replaceChildren(
      element("span", { className: "name", textContent: `${nameOf(node)}  ${data.functions[node.number]?.[1] ?? ""}${where && `:${where}`}` }),
      element("br"),
      `${duration(node.ns)}, ${share(node.ns, root.ns)} of these samples: ${states.join(", ")}`,
    );
  }

  function draw() {
    const text = search.value.trim().toLowerCase(), boxes = [];
    let deepest = 0;
    function box(node, depth, left, width) {
      const [name, file, isOwn] = data.functions[node.number] ?? [], state = STATES[node.states.indexOf(Math.max(...node.states))];
      const isDimmed = text && !`${name} ${file}`.toLowerCase().includes(text);
      const className = [node.parent ? state : "whole", isOwn ? "own" : "", isDimmed ? "dimmed" : ""].join(" ");
      const made = element("button", { type: "button", className, node, tabIndex: width > 0.02 ? 0 : -1, textContent: width > 0.01 ? nameOf(node) : "" });
      const [line] = [...node.lines].sort((a, b) => b[1] - a[1])[0] ?? [];
      if (file && width > 0.08) made.append(element("small", { textContent: ` ${file.split("/").slice(file.endsWith("/__init__.py") ? -2 : -1).join("/")}${line ? `:${line}` : ""}` }));
      Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * FLAME_ROW}px` });
      boxes.push(made);
      deepest = Math.max(deepest, depth);
    }
    function inside(node, depth, left) {
      box(node, depth, left, node.ns / zoomed.ns);
      for (const inner of [...node.inner.values()].sort((a, b) => b.ns - a.ns)) {
        if (inner.ns / zoomed.ns >= NARROWEST) inside(inner, depth + 1, left);
        left += inner.ns / zoomed.ns;
      }
    }
    const callers = [];
    for (let node = zoomed.parent; node; node = node.parent) callers.unshift(node);
    callers.forEach((node, depth) => box(node, depth, 0, 1));
    if (zoomed.ns) inside(zoomed, callers.length, 0);
    graph.replaceChildren(...boxes);
    graph.style.height = `${(deepest + 1) * FLAME_ROW}px`;
  }

  function grow() {
    const step = ids.indexOf(menu.value), rows = step < 0 ? data.choices.find(({ key }) => key === menu.value) : data.ofSteps;
    const isWanted = (row) => (step < 0 || rows.step[row] === step) && (awaits.checked || rows.state[row] !== 2);
    zoomed = root = growFlame(data, rows, isWanted, brief.checked);
    draw();
    describe(null);
  }

  // A slow step may have spent its time in an await, but over all steps awaits would hide the work.
  function narrow(key) {
    const step = ids.indexOf(key);
    if (step >= 0 && ![...menu.options].some(({ value }) => value === key)) menu.append(option(labels[step], key));
    if (step >= 0 || data.choices.some((own) => own.key === key)) menu.value = key;
    awaits.checked = step >= 0 || key === "slow";
    grow();
  }

  menu.addEventListener("change", () => (narrow(menu.value), history.replaceState(null, "", `#code=${menu.value}`)));
  for (const box of [brief, awaits]) box.addEventListener("change", grow);
  search.addEventListener("input", draw);
  for (const type of ["pointerover", "focusin"]) graph.addEventListener(type, ({ target }) => describe(target.closest("button")?.node));
  graph.addEventListener("pointerleave", () => describe(null));
  graph.addEventListener("click", ({ target }) => {
    zoomed = target.closest("button")?.node ?? zoomed;
    draw();
    [...graph.children].find(({ node }) => node === zoomed)?.focus({ preventScroll: true });
  });
  narrow(menu.value);
  onAddress((address) => {
    if (!address.has("code") && !address.has("function")) return;
    search.value = address.get("function") ?? "";
    narrow(address.get("code") ?? "all");
    section.scrollIntoView();
  });
}

// The timeline waits for this, to know which steps have stacks.
const flameIsReady = document.querySelector(".flame") && setUpFlame(document.getElementById("code"));
