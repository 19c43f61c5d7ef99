// The timelines' data as views, lanes, tracks and bars, and what can be looked up in them. Times are in nanoseconds.
"use strict";

const timelines = pageData("timelines");
const MOST_STREAM_ROWS = 6; // of work that overlaps on one stream; the rest share the last row
const SLIGHT_OVERLAP = 0.5; // of a kernel; one may start early while the one before it ends
const MOST_STACK_ROWS = 80; // deeper calls are not drawn
const MUCH_OF_IT = 0.4; // of a stretch, that a host span must cover to be named for it
const decodedViews = new Map();

const textOf = (index) => timelines.texts[index] ?? null;
const libraryFrames = new Set(timelines.library_frames);
const isKernel = (bar) => bar.kind === "compute" || bar.kind === "fused";
const overlap = (bar, start, end) => Math.min(bar.end, end) - Math.max(bar.start, start);
const bestOf = (items, score) => items.reduce((best, item) => (!best || score(item) > score(best) ? item : best), null);

function viewAt(index) {
  if (!decodedViews.has(index)) decodedViews.set(index, decodeView(index));
  return decodedViews.get(index);
}

function decodeView(index) {
  const { lanes, calls, device, host, ...facts } = timelines.views[index];
  const view = { ...facts, index };
  view.lanes = lanes.map((lane, at) => ({ ...lane, view, index: at, streams: [], threads: [], exposed: [] }));
  view.calls = calls.op.map((_, row) => Object.fromEntries(Object.entries(calls).map(([key, all]) => [key, all[row]])));
  const bars = decodeBars(device, view, (lane, track) => (track.name === null ? lane.exposed.push(track) : lane.streams.push(track)));
  decodeBars(host, view, (lane, track) => lane.threads.push(track));
  bars.forEach((bar, row) => Object.assign(bar, { lead: device.lead[row], thread: textOf(device.thread[row]) }));
  for (const [row, bytes] of device.bytes) bars[row].bytes = bytes;
  for (const [row, count, busy] of device.merged) Object.assign(bars[row], { count, busy });
  for (const [row, call] of device.call) bars[row].call = view.calls[call];
  for (const lane of view.lanes) {
    lane.exposed = lane.exposed.flatMap((track) => track.bars);
    lane.work = lane.streams.flatMap((track) => track.bars).sort((a, b) => a.start - b.start);
    lane.streams.sort((a, b) => b.bars.length - a.bars.length);
    const launches = (track) => lane.work.filter((bar) => bar.thread === track.name).length;
    for (const track of lane.threads) track.launches = launches(track);
    lane.threads.sort((a, b) => b.launches - a.launches || b.bars.length - a.bars.length);
    for (const bar of lane.work) if (bar.call) bar.call.bar = bar;
  }
  return view;
}

// Bars come track by track, each start as the difference from the one before.
function decodeBars(table, view, place) {
  const all = [];
  let start = 0;
  for (const [laneIndex, name, count] of table.tracks) {
    const lane = view.lanes[laneIndex];
    const track = { name: textOf(name), bars: [] };
    for (const end = all.length + count; all.length < end; ) {
      const row = all.length;
      start += table.start[row];
      const bar = { lane, track, start, end: start + table.length[row], count: 1, busy: table.length[row] };
      bar.kind = timelines.kinds[parseInt(table.kind[row], 36)];
      bar.name = textOf(table.name[row]) ?? "(name left out)";
      bar.isLibrary = libraryFrames.has(table.name[row]);
      bar.isHost = !table.lead;
      track.bars.push(bar);
      all.push(bar);
    }
    place(lane, track);
  }
  return all;
}

// Rows in which no bars overlap. Merged bars stand for many, and lie behind the others in the first.
function streamRows(track) {
  const rows = [[]];
  const ends = [];
  for (const bar of track.bars) {
    let row = 0;
    while (bar.count === 1 && row < MOST_STREAM_ROWS - 1 && ends[row] - bar.start > SLIGHT_OVERLAP * bar.busy) row++;
    if (bar.count === 1) ends[row] = bar.end;
    (rows[row] ??= []).push(bar);
  }
  return rows;
}

// A row for each depth of the stack. Frames around the whole lane count as the library's, but for the innermost.
function stackRows(track, lane, withLibrary) {
  let bars = track.bars;
  if (!withLibrary) {
    bars = bars.filter((bar) => !bar.isLibrary);
    const around = bars.filter((bar) => bar.start <= lane.drawn[0] && bar.end >= lane.drawn[1]).slice(0, -1);
    bars = bars.filter((bar) => !around.includes(bar));
  }
  const rows = [];
  const open = [];
  for (const bar of bars) {
    // An annotation begins inside the short frames that enter it. It takes their row, and is not nested under them.
    while (open.length && open.at(-1) <= (bar.start + bar.end) / 2) open.pop();
    if (open.length < MOST_STACK_ROWS) (rows[open.length] ??= []).push(bar);
    open.push(bar.end);
  }
  return rows;
}

// A place is a bar, or a stretch of a lane: { lane, start, end }. Its link is as in components/timeline.py.
function linkTo(place) {
  const kind = !place.kind ? "idle" : place.isHost ? "host" : "work";
  return `at.${place.lane.view.index}.${place.lane.index}.${kind}.${place.start}.${place.end}`;
}

function placeAt(link) {
  const [, view, laneIndex, kind, ...times] = link.match(/^at\.(\d+)\.(\d+)\.(work|host|idle)\.(-?\d+)\.(-?\d+)$/) ?? [];
  const lane = timelines.views[view] && viewAt(+view).lanes[laneIndex];
  if (!lane) return null;
  const [start, end] = times.map(Number);
  const bars = { work: lane.work, host: lane.threads.flatMap((track) => track.bars), idle: [] }[kind];
  const same = bars.filter((bar) => bar.start === start && bar.end === end);
  return same.find((bar) => bar.call) ?? same.at(-1) ?? bestOf(bars, (bar) => overlap(bar, start, end) - (bar.end - bar.start) / 1e6) ?? { lane, start, end };
}

// The stretch around an instant in which nothing runs on the device.
function gapAt(lane, time) {
  const gap = { lane, start: lane.drawn[0], end: lane.drawn[1] };
  for (const bar of lane.work) {
    if (bar.end <= time) gap.start = Math.max(gap.start, bar.end);
    else gap.end = Math.min(gap.end, bar.start);
  }
  return lane.has_exposure && gap.start <= time && time < gap.end ? gap : null;
}

// How long nothing runs on the device during a place.
function idleDuring({ lane, start, end }) {
  let [reach, idle] = [Math.max(start, lane.drawn[0]), 0];
  const last = Math.min(end, lane.drawn[1]);
  for (const bar of lane.work.filter((bar) => overlap(bar, start, last) > 0)) {
    const fresh = Math.max(Math.min(bar.end, last) - Math.max(bar.start, reach), 0);
    idle += Math.max(bar.start - reach, 0) + fresh * Math.max(1 - bar.busy / (bar.end - bar.start), 0);
    reach = Math.max(reach, bar.end);
  }
  return idle + Math.max(last - reach, 0);
}

function neighbours(place, counts) {
  const others = place.lane.work.filter((bar) => bar !== place && counts(bar));
  return {
    before: bestOf(others.filter((bar) => bar.end <= place.start), (bar) => bar.end),
    beside: others.filter((bar) => overlap(bar, place.start, place.end) > 0),
    after: others.find((bar) => bar.start >= place.end),
  };
}

// The spans, outermost first, in which a thread spent much of a stretch. With no thread named, the one that launches most.
function stackDuring(lane, thread, start, end) {
  const track = thread ? lane.threads.find(({ name }) => name === thread) : lane.threads[0];
  const covering = (track?.bars ?? []).filter((bar) => !bar.isLibrary && overlap(bar, start, end) >= MUCH_OF_IT * (end - start));
  const innermost = covering.findLast((bar) => overlap(bar, start, end) >= (end - start) / 2) ?? covering.at(-1);
  return covering.filter((bar) => bar.start <= innermost.start && bar.end >= innermost.end);
}

// The member of a call's collective that came last, if its rank is drawn.
function lateCall(call, view) {
  const isLate = (other) => other.collective === call.collective && other.bar?.lane.rank === call.late_rank;
  return view.calls.find(isLate)?.bar;
}
