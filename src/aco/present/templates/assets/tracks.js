// The timeline's data and its drawing. web/timeline.py says what the data holds.
"use strict";

const AXIS = 26, ROW = 17, HEADING = 24, PAD = 3;
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];

const unitFor = (ns) => UNITS.find(([size]) => Math.abs(ns) >= size) ?? UNITS[3];

function duration(ns) {
  const [size, name] = unitFor(ns);
  return `${Number((ns / size).toPrecision(3)).toLocaleString("en")} ${name}`;
}

// Formats a time, with enough decimals to tell it from one that is `stepNs` away.
function moment(ns, stepNs, latestNs) {
  const [size, name] = unitFor(latestNs);
  return `${(ns / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / Math.max(stepNs, 1)) - 1e-9)))} ${name}`;
}

// The first index whose value is at least `value`.
function firstFrom(sorted, value) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

async function unpackTracks(text) {
  const data = await unpack(text);
  for (const track of data.tracks) {
    track.height = (track.counter ? 2 : track.rows.length) * ROW;
    if (track.counter) track.counter.range = [Math.min(0, ...track.counter.lows), Math.max(0, ...track.counter.highs)];
  }
  for (const row of data.tracks.flatMap((track) => track.rows)) {
    const count = row.gaps.length;
    row.starts = new Float64Array(count);
    row.ends = new Float64Array(count);
    row.busyBefore = new Float64Array(count + 1);
    for (let i = 0, at = 0; i < count; i++) {
      row.starts[i] = at += row.gaps[i];
      row.ends[i] = at += row.lengths[i];
      row.busyBefore[i + 1] = row.busyBefore[i] + row.lengths[i] - row.idle[i];
    }
  }
  return data;
}

// Gives each track its `top`, and returns the height of all. Without a gutter, labels go above.
function layOut(tracks, gutter) {
  let top = AXIS, group = null;
  for (const track of tracks) {
    track.opensGroup = track.group !== group;
    group = track.group;
    track.top = top += (track.opensGroup ? HEADING : 0) + (gutter ? 0 : ROW) + PAD;
    top += track.height + PAD;
  }
  return top + PAD;
}

function clipped(pen, text, width) {
  if (pen.measureText(text).width <= width) return text;
  let length = Math.min(text.length, Math.floor(width / 5));
  while (length > 1 && pen.measureText(`${text.slice(0, length)}…`).width > width) length -= Math.ceil(length / 12);
  return `${text.slice(0, length)}…`;
}

// Blocks under a pixel wide are drawn as one shade, so the cost depends on the width, not the blocks.
function drawRow(pen, data, view, row, top) {
  const { starts, ends, names } = row, pixelNs = 1 / view.scale;
  for (let i = firstFrom(ends, view.from); i < starts.length && starts[i] <= view.to; ) {
    const left = Math.max(view.x(starts[i]), view.gutter);
    let next = i + 1, shown = i, width = Math.min(view.x(ends[i]), view.width) - left;
    let cover = 1 - row.idle[i] / (row.lengths[i] || 1);
    if (width < 1) {
      next = Math.max(next, firstFrom(ends, starts[i] + pixelNs));
      const stride = view.matches ? 1 : Math.ceil((next - i) / 8);
      for (let j = i + 1; j < next; j += stride) {
        const gain = view.matches ? view.matches[names[j]] - view.matches[names[shown]] : 0;
        if (gain > 0 || (gain === 0 && row.lengths[j] > row.lengths[shown])) shown = j;
      }
      cover = (row.busyBefore[next] - row.busyBefore[i]) / pixelNs;
      width = 1;
    }
    const isDimmed = view.matches && !view.matches[names[shown]];
    pen.globalAlpha = isDimmed ? 0.1 : view.matches ? 1 : 0.4 + 0.6 * Math.min(cover, 1);
    pen.fillStyle = data.colours[names[shown]];
    pen.fillRect(left, top, width > 4 ? width - 0.6 : width, ROW - 1);
    if (width > 34 && !isDimmed) {
      pen.globalAlpha = 1;
      pen.fillStyle = cover > 0.6 ? "#0b0f17" : view.ink.text;
      const text = row.counts[i] > 1 ? `${row.counts[i].toLocaleString("en")} merged` : data.names[names[i]];
      pen.fillText(clipped(pen, text, width - 8), left + 4, top + 12);
    }
    i = next;
  }
  pen.globalAlpha = 1;
}

// A value holds until the next sample. Where samples were merged, the line is as thick as their range.
function drawCounter(pen, view, { counter, height }, top) {
  const { times, lows, highs, range: [least, most] } = counter;
  const y = (value) => top + (height - 1) * (1 - (value - least) / (most - least || 1));
  pen.fillStyle = view.ink.accent;
  for (let i = Math.max(firstFrom(times, view.from) - 1, 0); i < times.length && times[i] <= view.to; i++) {
    const left = Math.max(view.x(times[i]), view.gutter), width = Math.max(view.x(times[i + 1] ?? times[i]) - left, 1);
    if (view.x(times[i + 1] ?? times[i]) < view.gutter) continue;
    pen.globalAlpha = 0.2;
    pen.fillRect(left, y(highs[i]), width, y(least) - y(highs[i]));
    pen.globalAlpha = 0.9;
    pen.fillRect(left, y(highs[i]), width, y(lows[i]) - y(highs[i]) + 1);
  }
  pen.globalAlpha = 1;
}

function drawTracks(pen, data, view) {
  const { ink, gutter, width, height } = view;
  const font = (weight) => (pen.font = `${weight} 11.5px ${ink.font}`);
  const box = (colour, ...place) => ((pen.fillStyle = colour), pen.fillRect(...place));
  const write = (colour, ...what) => ((pen.fillStyle = colour), pen.fillText(...what));
  const least = (view.to - view.from < view.to / 1000 ? 120 : 76) / view.scale, power = 10 ** Math.floor(Math.log10(least));
  const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * power >= least) * power);
  const ticks = [];
  for (let n = Math.ceil(view.from / step); n * step <= view.to; n++) ticks.push(n * step);

  box(ink.card, 0, 0, width, height);
  for (const tick of ticks) box(ink.well, view.x(tick), 0, 1, height);
  for (const track of data.tracks) {
    const top = track.top - view.scroll, head = top - PAD - (gutter ? 0 : ROW);
    if (top + track.height < 0 || head - HEADING > height) continue;
    if (track.opensGroup) {
      box(ink.well, 0, head - HEADING, width, HEADING);
      font(600);
      write(ink.text, track.group, 10, head - 8);
    }
    font(400);
    write(ink.muted, clipped(pen, track.label, (gutter || width) - 16), 10, head + PAD + 12);
    track.rows.forEach((row, depth) => drawRow(pen, data, view, row, top + depth * ROW));
    if (track.counter) drawCounter(pen, view, track, top);
  }
  for (const [block, lineWidth] of [[view.chosen, 2.5], [view.pointed, 1]]) {
    if (!block?.row || block.row.ends[block.index] < view.from) continue;
    const { track, depth, row, index } = block, left = Math.max(view.x(row.starts[index]), gutter);
    const top = track.top + depth * ROW - view.scroll, length = Math.max(Math.min(view.x(row.ends[index]), width) - left, 1);
    Object.assign(pen, { strokeStyle: ink.text, lineWidth });
    pen.strokeRect(left, top, length, ROW - 1);
    if (block !== view.chosen) continue;
    pen.globalAlpha = 0.07;
    box(ink.accent, left, 0, length, height);
    pen.globalAlpha = 1;
  }
  box(ink.card, 0, 0, width, AXIS);
  box(ink.line, 0, AXIS - 1, width, 1);
  font(400);
  for (const tick of ticks) {
    box(ink.line, view.x(tick), 8, 1, AXIS - 8);
    write(ink.muted, moment(tick, step, view.to), view.x(tick) + 5, 17);
  }
  for (const [at, label] of data.flags) {
    const x = view.x(at), text = pen.measureText(label).width + 10;
    if (x < gutter || x > width) continue;
    box(ink.bad, x - 1, 4, 1.5, height);
    box(ink.bad, Math.min(x, width - text), 4, text, 18);
    write(ink.card, label, Math.min(x, width - text) + 5, 17);
  }
}
