// Finds blocks on the timeline. A block is { track, depth, row, index }.
"use strict";

const startOf = (block) => block.row.starts[block.index];
const endOf = (block) => block.row.ends[block.index];
const nameOf = (block) => block.row.names[block.index];
const isSame = (a, b) => a?.row === b?.row && a?.index === b?.index;
const rowsOf = (data) => data.tracks.flatMap((track) => track.rows.map((row, depth) => ({ track, depth, row })));

function blockOfStep(data, id) {
  const name = Number(Object.keys(data.steps).find((key) => data.steps[key] === id));
  return rowsOf(data).map((own) => ({ ...own, index: own.row.names.indexOf(name) })).find(({ index }) => index >= 0);
}

// An address names a block by its track, its depth and its start.
const placeOf = (data, block) => [data.tracks.indexOf(block.track), block.depth, startOf(block)].join(",");

function blockAtPlace(data, place) {
  const [number, depth, start] = place.split(",").map(Number), track = data.tracks[number], row = track?.rows[depth];
  const index = row && firstFrom(row.starts, start);
  return row && index < row.starts.length ? { track, depth, row, index } : undefined;
}

// The first block in the very middle of a view, which is what an address without a block is about.
function blockInMiddle(data, from, to) {
  const middle = (from + to) / 2;
  return rowsOf(data).map((own) => ({ ...own, index: firstFrom(own.row.ends, middle) })).find((block) => {
    const start = startOf(block), end = endOf(block);
    return start > from && end < to && Math.abs((start + end) / 2 - middle) < (to - from) / 500;
  });
}

const hasBlockWithin = (track, from, to) => track.rows.some((row) => row.starts[firstFrom(row.ends, from)] <= to);

// The next block either way whose name `matches` allows. Of those that start together, upper rows come first.
function blockAfter(data, matches, direction, last, since) {
  const rows = rowsOf(data), lastPlace = last ? rows.findIndex(({ row }) => row === last.row) : -direction * Infinity;
  let best;
  rows.forEach((own, place) => {
    const from = since + (direction * place > direction * lastPlace ? 0 : direction), { starts, names } = own.row;
    let index = direction > 0 ? firstFrom(starts, from) : firstFrom(starts, from + 1) - 1;
    while (matches && matches[names[index]] === 0) index += direction;
    if (index < 0 || index >= starts.length) return;
    if (!best || (direction > 0 ? starts[index] < startOf(best) : starts[index] >= startOf(best))) best = { ...own, index };
  });
  return best;
}
