// Paints one lane on a canvas. What is narrower than a pixel is drawn by the share of each pixel that it fills.
"use strict";

const ROW = { summary: 26, stream: 21, stack: 16, gap: 4 }; // heights in pixels
const LEAST_SOLID = 3; // pixels; a narrower bar has no edges of its own
const LEAST_LABELLED = 34; // pixels
const SHALLOW = 4; // rows of each stack that a rank opens with
const FONT_SIZE = 11;
// In the order of the buckets: where two run at once, the first takes the time.
const SUMMARY_KINDS = ["exposed_wait", "exposed_transfer", "exposed_comm", "compute", "fused", "copy"];

// The rows of a lane, from the top: { type, y, height, bars, label }.
function layOut(lane, isOpen, isDeep, withLibrary) {
  const rows = [];
  let [y, goesDeeper] = [0, false];
  const add = (type, bars, label) => {
    rows.push({ type, bars, label, y, height: ROW[type] });
    y += ROW[type];
  };
  add("summary", lane.has_exposure ? [...lane.exposed, ...lane.work.filter((bar) => bar.kind !== "comm")] : lane.work);
  for (const track of isOpen ? lane.streams : []) streamRows(track).forEach((bars, at) => add("stream", bars, !at && track.name));
  for (const track of isOpen ? lane.threads : []) {
    const stack = stackRows(track, lane, withLibrary);
    y += stack.length ? ROW.gap : 0;
    goesDeeper ||= stack.length > SHALLOW;
    stack.slice(0, isDeep ? undefined : SHALLOW).forEach((bars, depth) => add("stack", bars, !depth && track.name));
  }
  return { rows, goesDeeper, height: y + (goesDeeper ? ROW.stack : 0) + (isOpen ? ROW.gap : 0) };
}

class Painter {
  constructor(canvas, lane, [low, high], width, height) {
    const scale = devicePixelRatio;
    Object.assign(canvas, { width: Math.round(width * scale), height: Math.round(height * scale) });
    Object.assign(this, { lane, low, width, perNs: width / (high - low), pen: canvas.getContext("2d") });
    this.from = Math.max(low, lane.drawn[0]);
    this.to = Math.min(high, lane.drawn[1]);
    this.pen.scale(scale, scale);
    this.pen.font = `${FONT_SIZE}px ${getComputedStyle(canvas).fontFamily}`;
    this.pen.textBaseline = "middle";
  }

  x(time) {
    return (Math.min(Math.max(time, this.from), this.to) - this.low) * this.perNs;
  }

  visible(bars) {
    return bars.filter((bar) => bar.end >= this.from && bar.start <= this.to);
  }

  fill(kind, start, end, y, height) {
    this.pen.fillStyle = timelines.colours[kind];
    this.pen.fillRect(this.x(start), y, this.x(end) - this.x(start), height);
  }

  paint(rows) {
    if (this.to <= this.from) return;
    for (const row of rows) row.type === "summary" ? this.summary(row) : this.track(row);
    // The work of the neighbouring steps is faded. The host runs ahead, so its spans are not.
    const last = rows.findLast((row) => row.type !== "stack");
    this.pen.globalCompositeOperation = "destination-out";
    this.pen.fillStyle = "rgba(0,0,0,0.5)";
    this.pen.fillRect(0, 0, this.x(this.lane.step[0]), last.y + last.height);
    this.pen.fillRect(this.x(this.lane.step[1]), 0, this.width, last.y + last.height);
  }

  // By kind: the share of each column of pixels that these bars fill.
  shares(bars) {
    const byKind = {};
    for (const bar of bars) {
      const columns = (byKind[bar.kind] ??= new Float32Array(Math.ceil(this.width) + 1));
      const [left, right, density] = [this.x(bar.start), this.x(bar.end), Math.min(bar.busy / (bar.end - bar.start), 1) || 0];
      for (let x = Math.floor(left); x < right; x++) columns[x] += density * (Math.min(right, x + 1) - Math.max(left, x));
    }
    return byKind;
  }

  // Calls `draw(x, width)` for each run of columns whose key is the same and not 0.
  runs(keyOf, draw) {
    for (let x = 0, from = 0, key = 0; x <= this.width + 1; x++) {
      const next = x < this.width ? keyOf(x) : 0;
      if (next === key) continue;
      if (key) draw(from, x - from);
      [from, key] = [x, next];
    }
  }

  // Each column is a small stacked bar of the buckets, on the grey of idling.
  summary({ bars, y }) {
    const [top, height] = [y + 2, ROW.summary - 8];
    const shown = this.visible(bars);
    const shares = this.shares(shown);
    const used = new Float32Array(Math.ceil(this.width) + 1);
    if (this.lane.has_exposure) this.fill("idle", this.from, this.to, top, height);
    for (const kind of (this.lane.has_exposure ? SUMMARY_KINDS : ["comm", "fused"]).filter((kind) => shares[kind])) {
      const own = (shares[kind] = shares[kind].map((share, x) => Math.min(share, 1 - used[x])));
      const edges = (x) => [Math.round(used[x] * height), Math.round((used[x] + own[x]) * height)];
      this.pen.fillStyle = timelines.colours[kind];
      this.runs(
        (x) => (own[x] > 0 ? 1 + Math.round(used[x] * height) * 64 + Math.round((used[x] + own[x]) * height) : 0),
        (x, width) => this.pen.fillRect(x, top + height - edges(x)[1], width, edges(x)[1] - edges(x)[0]),
      );
      own.forEach((share, x) => (used[x] += share));
    }
    if (this.lane.has_exposure) this.faint(this.visible(this.lane.work).filter((bar) => bar.kind === "comm"), top + height + 1, 3);
    const taken = [];
    for (const bar of shown) {
      const [left, right] = [this.x(bar.start), this.x(bar.end)];
      const isOnTop = (x) => shares[bar.kind]?.[Math.floor(x)] > 0.9;
      if (right - left < LEAST_LABELLED || bar.count > 1 || ![left + 2, (left + right) / 2, right - 2].every(isOnTop)) continue;
      if (taken.some(([from, to]) => from < right - 1 && left + 1 < to)) continue;
      taken.push([left, right]);
      if (bar.end < this.to && !bar.kind.startsWith("exposed")) this.pen.clearRect(Math.round(right) - 1, top, 1, height);
      this.label(bar, bar.kind === "exposed_wait" ? `${bar.name}: waiting` : shortName(bar.name), top, height);
    }
  }

  track({ bars, y, height, type }) {
    const isSolid = (bar) => bar.count === 1 && this.x(bar.end) - this.x(bar.start) >= LEAST_SOLID;
    const shown = this.visible(bars);
    const inner = height - (type === "stream" ? 3 : 1);
    this.faint(shown.filter((bar) => !isSolid(bar)), y, inner);
    for (const bar of shown.filter((bar) => bar.count > 1)) this.merged(bar, y, inner);
    const solid = shown.filter(isSolid);
    for (const bar of solid) this.fill(bar.kind, bar.start, bar.end - (bar.end < this.to) / this.perNs, y, inner);
    // A strip along the foot of a call shows where it is exposed.
    const calls = new Set(solid.map((bar) => bar.call).filter(Boolean));
    for (const piece of calls.size ? this.lane.exposed : []) {
      if (calls.has(piece.call)) this.fill(piece.kind, piece.start, piece.end, y + inner - 4, 4);
    }
    for (const bar of solid) this.label(bar, shortName(bar.name), y, inner - (bar.call ? 3 : 0));
  }

  // Full height, and the fainter the less of a column they fill.
  faint(bars, y, height) {
    for (const [kind, shares] of Object.entries(this.shares(bars))) {
      const strength = (x) => Math.ceil(4 * Math.min(shares[x], 1) - 0.01);
      this.pen.fillStyle = timelines.colours[kind];
      this.runs(strength, (x, width) => {
        this.pen.globalAlpha = 0.2 + strength(x) / 5;
        this.pen.fillRect(x, y, width, height);
      });
    }
    this.pen.globalAlpha = 1;
  }

  // Striped, so that it is not taken for one kernel.
  merged(bar, y, height) {
    const [left, right] = [this.x(bar.start), this.x(bar.end)];
    if (right - left < LEAST_LABELLED) return;
    for (let x = Math.ceil(left) + 3; x < right; x += 4) this.pen.clearRect(x, y + height - 4, 1, 4);
    this.label(bar, `${barTitle(bar)}: ${shortName(bar.name)}`, y, height - 3);
  }

  // From the left edge of what is in sight, so that a bar that begins off screen keeps its name.
  label(bar, text, y, height) {
    const left = this.x(bar.start) + 3;
    const room = this.x(bar.end) - left - 2;
    if (room + 5 < LEAST_LABELLED) return;
    const number = text.match(/(?<=[._ ])\d{1,3}$/)?.[0] ?? ""; // a layer's, which is all that tells it from the next
    let shown = text.slice(0, Math.ceil(room / 3));
    const written = () => (shown === text ? text : `${shown}…${number}`);
    for (let width; shown && (width = this.pen.measureText(written()).width) > room; ) {
      shown = shown.slice(0, Math.min(shown.length - 1, Math.floor((shown.length * room) / width)));
    }
    this.pen.fillStyle = timelines.dark_kinds.includes(bar.kind) ? "#fff" : "#14171c";
    if (shown || number) this.pen.fillText(shown ? written() : number, left, y + height / 2 + 0.5);
  }
}
