// The waterfall of requests, a page at a time. web/serving.py says what the data holds.
"use strict";

const WATERFALL_ROWS = 24;

async function setUpWaterfall(holder) {
  const data = await unpack(holder.querySelector("script").textContent), { starts, ends, steps } = data;
  const [list, axis, readout, menu] = [".waterfall", ".axis", "#requested", "select"].map((own) => holder.querySelector(own));
  const [earlier, later] = holder.querySelectorAll("button"), hint = readout.textContent;
  const lengths = ends.at(-1), byStart = [...steps.keys()], bySpeed = byStart.toSorted((a, b) => lengths[b] - lengths[a]);
  const place = (node, left, width) => Object.assign(node.style, { left: `${100 * left}%`, width: `${100 * width}%` });
  let first = 0, chosen = bySpeed[0];

  // Each stage as its name, its colour, and its start and end within the request.
  function stagesOf(row) {
    const [at, resumed] = data.preempted.map((own) => own[row]);
    const found = ends.map((own, stage) => [...data.stages[stage], ends[stage - 1]?.[row] ?? 0, own[row]]);
    if (at !== null) found.push([...data.stages.at(-1), at, Math.min(resumed ?? Infinity, lengths[row])]);
    return found.filter(([, , from, to]) => to > from);
  }

  function describe(row) {
    if (row === undefined) return readout.replaceChildren(hint);
    const tokens = data.tokens.map((own, side) => own[row] !== null && `${own[row].toLocaleString("en")} ${["prompt", "output"][side]} tokens`);
    const stages = stagesOf(row).map(([name, , from, to]) => `${name === "preempted" ? "of which " : ""}${duration(to - from)} ${name}`);
    readout.replaceChildren(
      element("span", { className: "name", textContent: data.labels[row] }),
      element("br"),
      [`${duration(lengths[row])}: ${stages.join(", ")}`, ...tokens, data.outcomes[row]].filter(Boolean).join(" · "),
    );
  }

  function draw() {
    const inTime = menu.value === "start", order = inTime ? byStart : bySpeed;
    first = Math.max(0, Math.min(first, order.length - WATERFALL_ROWS));
    const rows = order.slice(first, first + WATERFALL_ROWS), startOf = (row) => (inTime ? starts[row] : 0);
    const from = startOf(rows[0]), whole = Math.max(...rows.map((row) => startOf(row) + lengths[row])) - from || 1;
    list.replaceChildren(...rows.map((row) => {
      const margin = Math.floor(lengths[row] / 4), lane = element("span", { className: "lane" });
      const href = `#t=${starts[row] - margin},${starts[row] + lengths[row] + margin}&step=${steps[row]}`;
      for (const [name, colour, start, end] of stagesOf(row)) {
        const bar = lane.appendChild(element("span", { className: name }));
        place(bar, (startOf(row) - from + start) / whole, (end - start) / whole);
        bar.style.background = colour;
      }
      const link = element("a", { href, row, className: row === chosen ? "chosen" : "" });
      link.append(element("span", { className: "name", textContent: data.labels[row] }), lane, element("span", { className: "number", textContent: duration(lengths[row]) }));
      return link;
    }));
    axis.firstElementChild.replaceChildren(...[0, 0.5, 1].map((at) => element("span", { textContent: moment(from + at * whole, whole / 50, from + whole) })));
    holder.querySelector("output").textContent = `${(first + 1).toLocaleString("en")} to ${(first + rows.length).toLocaleString("en")} of ${order.length.toLocaleString("en")}`;
    [earlier.disabled, later.disabled] = [first === 0, first + rows.length === order.length];
  }

  // In order of start, the rows above a request are those that it may have waited for.
  function turnTo(row) {
    chosen = row;
    first = menu.value === "start" ? row - Math.floor((2 * WATERFALL_ROWS) / 3) : 0;
    draw();
  }

  for (const [button, pages] of [[earlier, -1], [later, 1]]) button.addEventListener("click", () => ((first += pages * WATERFALL_ROWS), draw()));
  menu.addEventListener("change", () => turnTo(chosen));
  for (const type of ["pointerover", "focusin"]) list.addEventListener(type, ({ target }) => describe(target.closest("a")?.row));
  turnTo(chosen);
  onAddress((address) => {
    const row = steps.indexOf(address.get("request"));
    if (row < 0) return;
    menu.value = "start";
    turnTo(row);
    describe(row);
    holder.scrollIntoView();
  });
}

document.querySelectorAll("#waterfall").forEach(setUpWaterfall);
