// Zooming, panning and pointing on the timeline. The view is kept in the address, for sharing.
"use strict";

async function setUpTimeline(section) {
  const data = await unpackTracks(section.querySelector("script").textContent);
  await flameIsReady;
  const frame = section.querySelector(".tracks"), canvas = frame.querySelector("canvas");
  const search = section.querySelector("input"), readout = section.querySelector("#pointed");
  const hint = readout.textContent, pen = canvas.getContext("2d"), pointers = new Map();
  const view = { from: data.from, to: data.to, x: (ns) => view.gutter + (ns - view.from) * view.scale };
  let isQueued = false, sharing;

  function draw() {
    isQueued = false;
    view.scroll = frame.scrollTop;
    drawTracks(pen, data, view);
    const chosenY = view.chosen ? view.chosen.track.top + view.chosen.depth * ROW - view.scroll : "";
    Object.assign(frame.dataset, { from: Math.round(view.from), to: Math.round(view.to), chosenY });
  }

  function redraw() {
    view.scale = (view.width - view.gutter) / (view.to - view.from);
    if (!isQueued) requestAnimationFrame(draw);
    isQueued = true;
  }

  function measure() {
    view.width = frame.clientWidth;
    view.gutter = view.width > 640 ? 190 : 0;
    const whole = layOut(data.tracks, view.gutter);
    canvas.parentNode.style.height = `${whole}px`;
    view.height = frame.clientHeight;
    canvas.style.height = `${view.height}px`;
    canvas.width = view.width * devicePixelRatio;
    canvas.height = view.height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    view.ink = { font: getComputedStyle(frame).fontFamily };
    for (const name of ["card", "well", "line", "text", "muted", "bad", "accent"]) {
      canvas.style.color = `var(--${name})`;
      view.ink[name] = getComputedStyle(canvas).color;
    }
    redraw();
  }

  function show(from, to) {
    const length = Math.min(Math.max(to - from, 20), data.to - data.from);
    view.from = Math.min(Math.max(from, data.from), data.to - length);
    view.to = view.from + length;
    redraw();
    share();
  }

  function zoom(factor, fixed = (view.from + view.to) / 2) {
    factor = Math.max(factor, 20 / (view.to - view.from));
    show(fixed - (fixed - view.from) * factor, fixed + (view.to - fixed) * factor);
  }

  const pan = (pixels) => show(view.from + pixels / view.scale, view.to + pixels / view.scale);
  const around = (from, to) => [from - (to - from) / 8, to + (to - from) / 8];
  const frameOn = (from, to) => show(...around(from, to));
  const timeAt = (event) => view.from + (event.clientX - canvas.getBoundingClientRect().left - view.gutter) / view.scale;

  function blockAt(event) {
    const y = event.clientY - canvas.getBoundingClientRect().top, at = timeAt(event), reach = 2 / view.scale;
    const track = y > AXIS && at >= view.from && data.tracks.find(({ top, height }) => y + frame.scrollTop >= top && y + frame.scrollTop < top + height);
    if (!track) return null;
    if (track.counter) return at < track.counter.times[0] ? null : { track, index: firstFrom(track.counter.times, at + 1) - 1 };
    const depth = Math.floor((y + frame.scrollTop - track.top) / ROW), row = track.rows[depth], after = firstFrom(row.ends, at);
    const index = [after, after - 1].find((i) => row.starts[i] <= at + reach && row.ends[i] >= at - reach);
    return index === undefined ? null : { track, depth, row, index };
  }

  // Describes the block under the pointer, or else the chosen one.
  function point(block) {
    view.pointed = block;
    redraw();
    if (!(block ??= view.chosen)) return readout.replaceChildren(hint);
    const { track, row, index } = block, say = (className, textContent) => element("span", { className, textContent });
    if (track.counter) {
      const { table, times, lows, highs } = track.counter, range = [...new Set([lows[index], highs[index]])];
      const values = range.map((value) => value.toLocaleString("en", { maximumSignificantDigits: 5 })).join(" to ");
      return readout.replaceChildren(say("name", track.label), element("br"), `${values}, from ${moment(times[index], 1 / view.scale, data.to)} · ${track.group}${table === "counters" ? "" : `, from ${table}`}`);
    }
    const length = row.lengths[index], count = row.counts[index], name = data.names[nameOf(block)], id = data.steps[nameOf(block)];
    const what = count > 1 ? `${count.toLocaleString("en")} merged, the longest being ${name}` : name;
    const time = count > 1 ? `${duration(length - row.idle[index])} busy in ${duration(length)}` : duration(length);
    readout.replaceChildren(say("name", what), element("br"), `${time}, from ${moment(startOf(block), length / 100, data.to)} · ${track.group}, ${track.label}`);
    if (sampledSteps.has(id)) readout.append(" · ", element("a", { href: `#code=${id}`, textContent: "Show its code" }));
    if (data.details[nameOf(block)]) readout.append(element("br"), say("details", data.details[nameOf(block)].slice(0, 600)));
  }

  // Outlines a block, and with `scrolls` brings its track into view, with room for what is below it.
  function choose(block, scrolls = true) {
    view.chosen = block;
    if (block && scrolls) frame.scrollTop = block.track.top + block.depth * ROW - view.height / 3;
    point(null);
    share();
  }

  // Goes to the next block in time, either way, that holds the text searched for. It wraps around.
  function step(direction) {
    const last = view.chosen, since = last ? startOf(last) : direction > 0 ? view.from : view.to;
    const next = blockAfter(data, view.matches, direction, last, since);
    const block = next ?? blockAfter(data, view.matches, direction, null, -direction * Infinity);
    if (!block) return readout.replaceChildren("Nothing on the timeline matches.");
    const length = Math.max(endOf(block) - startOf(block), 100);
    show(startOf(block) - 4 * length, startOf(block) + 5 * length);
    choose(block);
    frame.scrollIntoView({ block: "nearest" });
    if (!next) readout.prepend(`Went on from the ${direction > 0 ? "start" : "end"}: `);
  }

  // Shows an interval, or else the block, and scrolls to the block or to the first track with anything there.
  function go(interval, block, track) {
    if (interval) show(...interval);
    else if (block) frameOn(startOf(block), endOf(block));
    block ??= track ? undefined : blockInMiddle(data, view.from, view.to);
    track ??= data.tracks.find((own) => hasBlockWithin(own, view.from, view.to));
    if (track) frame.scrollTop = track.top - AXIS - HEADING - ROW;
    choose(block);
    frame.scrollIntoView({ block: "nearest" });
  }

  function follow(address) {
    const [, from, to] = /^(-?\d+),(-?\d+)$/.exec(address.get("t")) ?? [];
    if (!to && !address.has("step")) return;
    const block = address.has("step") ? blockOfStep(data, address.get("step")) : blockAtPlace(data, address.get("on") ?? "-1");
    go(to && [Number(from), Number(to)], block, data.tracks[address.get("track")]);
    if (address.has("step") && !block) readout.replaceChildren("That step has no slice of its own on this timeline.");
    section.scrollIntoView();
    frame.focus({ preventScroll: true });
  }

  function share() {
    clearTimeout(sharing);
    const before = location.hash;
    sharing = setTimeout(() => {
      const [from, to] = [view.from, view.to].map(Math.round), { chosen } = view;
      const isInView = chosen && endOf(chosen) >= from && startOf(chosen) <= to;
      let target = isInView && !isSame(chosen, blockInMiddle(data, from, to)) ? `&on=${placeOf(data, chosen)}` : "";
      if (!isInView && frame.scrollTop) target = `&track=${data.tracks.findIndex(({ top }) => top - AXIS >= frame.scrollTop)}`;
      // The user may have followed a link meanwhile.
      if (location.hash === before) history.replaceState(null, "", `#t=${from},${to}${target}`);
    }, 300);
  }

  const actions = {
    in: () => zoom(0.5), out: () => zoom(2), all: () => show(data.from, data.to),
    left: () => pan(-view.width / 8), right: () => pan(view.width / 8),
    step: () => go(around(...data.step), blockOfStep(data, data.step[2])), next: () => step(1), previous: () => step(-1),
  };
  const keys = { "+": "in", "=": "in", w: "in", "-": "out", s: "out", 0: "all", ArrowLeft: "left", a: "left", ArrowRight: "right", d: "right", n: "next", p: "previous" };
  section.querySelectorAll("[data-action]").forEach((button) => button.addEventListener("click", actions[button.dataset.action]));
  frame.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[keys[event.key]]();
  });
  search.addEventListener("input", () => {
    const text = search.value.trim().toLowerCase();
    view.matches = text ? Uint8Array.from(data.names, (name, i) => `${name} ${data.details[i]}`.toLowerCase().includes(text)) : null;
    view.chosen = undefined;
    point(null);
  });
  search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
  frame.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-60, Math.min(event.deltaY, 60)) / 120), timeAt(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event.clientX);
    const block = blockAt(event);
    if (block?.row) choose(block, false);
    point(block);
  });
  canvas.addEventListener("pointerleave", () => point(null));
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (before === undefined) return point(blockAt(event));
    const [, other] = [...pointers].find(([id]) => id !== event.pointerId) ?? [];
    pointers.set(event.pointerId, event.clientX);
    if (other === undefined) pan(before - event.clientX);
    else zoom((Math.abs(before - other) + 20) / (Math.abs(event.clientX - other) + 20), timeAt({ clientX: other }));
  });
  for (const type of ["pointerup", "pointercancel"]) canvas.addEventListener(type, (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => {
    const block = blockAt(event);
    if (block?.row) frameOn(startOf(block), endOf(block));
    else zoom(0.25, timeAt(event));
  });
  frame.addEventListener("scroll", () => (redraw(), location.hash.startsWith("#t=") && share()));
  addEventListener("themechange", measure);
  measure();
  new ResizeObserver(() => frame.clientWidth !== view.width && requestAnimationFrame(measure)).observe(frame);
  onAddress(follow);
}

if (document.getElementById("timeline")) setUpTimeline(document.getElementById("timeline"));
