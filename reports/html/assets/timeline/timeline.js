// A timeline: a step, and its typical one on the same axis, with the controls that they share.
"use strict";

const SHORTEST_RANGE = 200; // nanoseconds
const LEAST_DRAG = 4; // pixels; less is a click
const TICK_ROOM = 90; // pixels
const NEAR = 3; // times a place's length; a neighbour that close is kept in sight
const MUCH_IDLING = 0.2; // of a step; a lone rank with more opens with its whole stacks
const KEYS = { a: "ArrowLeft", d: "ArrowRight", w: "+", "=": "+", s: "-" };
const built = new Map();

class Timeline {
  constructor(node) {
    Object.assign(this, { node, withLibrary: false, selected: null, pending: false });
    const part = (name) => node.querySelector(`.${name}`);
    Object.assign(this, { ruler: part("ruler"), thumb: part("thumb"), details: part("details"), area: part("views") });
    const views = node.dataset.views.split(",").map((index) => viewAt(+index));
    const lanes = views.flatMap((view) => view.lanes);
    this.whole = [Math.min(...lanes.map((lane) => lane.drawn[0])), Math.max(...lanes.map((lane) => lane.drawn[1]))];
    this.whole[1] = Math.max(this.whole[1], this.whole[0] + SHORTEST_RANGE);
    this.blocks = views.map((view) => new ViewBlock(view, this));
    this.rows = this.blocks.flatMap((block) => block.rows);
    this.area.append(...this.blocks.map((block) => block.node));
    this.reset();
    this.listen(part);
    new ResizeObserver(() => this.redraw()).observe(node);
  }

  // As a reader first meets it: the whole step, nothing selected, and one rank open. By default, the culprit.
  reset(lane) {
    const first = this.blocks[0].rows;
    const row = this.rows.find((row) => row.lane === lane) ?? first.find((row) => row.lane.is_culprit) ?? first[0];
    const [start, end] = row.lane.step;
    for (const other of this.rows) other.open(false, false);
    row.open(true, first.length === 1 && idleDuring({ lane: row.lane, start, end }) > MUCH_IDLING * (end - start));
    this.range = this.whole;
    this.select(null);
    return row;
  }

  get length() {
    return this.range[1] - this.range[0];
  }

  // Never beyond what is drawn.
  zoom(start, end) {
    const length = Math.min(Math.max(end - start, SHORTEST_RANGE), this.whole[1] - this.whole[0]);
    const low = Math.min(Math.max((start + end - length) / 2, this.whole[0]), this.whole[1] - length);
    this.range = [low, low + length];
    this.redraw();
  }

  pan(by) {
    this.zoom(this.range[0] + by, this.range[1] + by);
  }

  scale(factor, about) {
    const allowed = Math.max(factor, SHORTEST_RANGE / this.length);
    this.zoom(...this.range.map((edge) => about + (edge - about) * allowed));
  }

  press(key) {
    const middle = this.selected && (this.selected.start + this.selected.end) / 2;
    const about = middle > this.range[0] && middle < this.range[1] && this.selected ? middle : this.range[0] + this.length / 2;
    const action = {
      "+": () => this.scale(0.5, about),
      "-": () => this.scale(2, about),
      ArrowLeft: () => this.pan(-this.length / 4),
      ArrowRight: () => this.pan(this.length / 4),
      0: () => this.zoom(...this.whole),
      Escape: () => this.select(null),
    }[KEYS[key] ?? key];
    action?.();
    return Boolean(action);
  }

  across(start, end) {
    const [left, right] = [start, end].map((time) => Math.min(Math.max((time - this.range[0]) / this.length, -0.01), 1.01));
    return { left: `${100 * left}%`, width: `${100 * (right - left)}%` };
  }

  timeAt(event) {
    const box = this.ruler.getBoundingClientRect();
    return this.range[0] + ((event.clientX - box.left) / box.width) * this.length;
  }

  redraw() {
    if (!this.pending) requestAnimationFrame(() => this.draw());
    this.pending = true;
  }

  draw() {
    this.pending = false;
    const width = this.ruler.clientWidth;
    if (!width) return;
    for (const block of this.blocks) block.draw(this.range, width, this.selected);
    const whole = this.whole[1] - this.whole[0];
    Object.assign(this.thumb.style, { left: `${(100 * (this.range[0] - this.whole[0])) / whole}%`, width: `${(100 * this.length) / whole}%` });
    this.node.dataset.range = this.range.map(Math.round);
    this.drawRuler(width);
  }

  drawRuler(width) {
    const least = Math.max((this.length * TICK_ROOM) / width, 1);
    const step = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(least))).find((step) => step >= least);
    const power = Math.min(Math.max(Math.floor(Math.log10(Math.max(...this.range.map(Math.abs)) / 3) / 3), 0), 3);
    const decimals = Math.max(3 * power - Math.floor(Math.log10(step)), 0);
    const ticks = [];
    for (let time = Math.ceil(this.range[0] / step) * step; time < this.range[1] - 0.6 * least; time += step) {
      const text = `${(time / 1000 ** power).toFixed(decimals)} ${TIME_UNITS[power]}`;
      ticks.push(element("span", { style: `left:${this.across(time, time).left}` }, text));
    }
    this.ruler.replaceChildren(...ticks);
  }

  select(place) {
    this.selected = place;
    this.details.hidden = !place;
    this.details.firstElementChild.replaceChildren(...(place ? describePlace(place) : []));
    this.redraw();
  }

  // Opens its rank, and zooms to it and to the kernels on either side. `gently` keeps a zoom that shows it already.
  show(place, gently) {
    const row = this.rows.find((row) => row.lane === place.lane);
    if (place.isLibrary && !this.withLibrary) this.node.querySelector(".library input").click();
    row.open(true, row.isDeep || !place.kind || place.isHost);
    this.select(place);
    const [start, end] = [Math.max(place.start, place.lane.drawn[0]), Math.min(place.end, place.lane.drawn[1])];
    const inSight = start >= this.range[0] && end <= this.range[1] && (end - start) / this.length > 0.01;
    if (!(gently && inSight)) {
      const { before, after } = place.isHost ? {} : neighbours(place, isKernel);
      const apart = [before && start - before.end, after && after.start - end].map((gap) => (gap < NEAR * (end - start) ? gap : 0));
      const margin = (end - start + apart[0] + apart[1]) / 2;
      this.zoom(start - apart[0] - margin, end + apart[1] + margin);
    }
    this.draw();
    // Between the controls above and the details below, with as much of its view above it as there is room for.
    const [top, bottom] = [this.node.querySelector(".controls").offsetHeight + 44, innerHeight - this.details.offsetHeight];
    const mark = row.mark.getBoundingClientRect();
    const block = row.node.closest(".view").getBoundingClientRect();
    const wanted = Math.min(row.node.getBoundingClientRect().bottom, mark.bottom + (bottom - top) / 2);
    if (!gently || mark.top < top || mark.bottom > bottom) scrollBy(0, Math.max(block.top - top, wanted - bottom));
    this.area.focus({ preventScroll: true });
  }

  listen(part) {
    for (const button of part("zoom").children) button.onclick = () => this.press(button.dataset.key);
    this.node.addEventListener("keydown", (event) => {
      const isTyping = event.target.type === "search";
      if (isTyping && event.key === "Enter") find(event.target, this, event.shiftKey);
      if (!isTyping && !(event.ctrlKey || event.metaKey || event.altKey) && this.press(event.key)) event.preventDefault();
    });
    part("library").hidden = !this.rows.some(({ lane }) => lane.threads.some(({ bars }) => bars.some((bar) => bar.isLibrary)));
    part("library").onchange = (event) => {
      this.withLibrary = event.target.checked;
      for (const row of this.rows) row.open(row.isOpen);
    };
    part("close").onclick = () => this.select(null);
    part("copy").onclick = () => copyText(this.details.firstElementChild, `#${linkTo(this.selected)}`);
    this.details.addEventListener("click", (event) => {
      const place = placeAt(event.target.closest("a")?.hash.slice(1) ?? "");
      if (!place) return;
      event.preventDefault();
      this.show(place, true);
    });
    this.listenToPointer();
  }

  listenToPointer() {
    const under = (event) => {
      const plot = event.target.closest(".plot");
      const y = plot && event.clientY - plot.getBoundingClientRect().top;
      return plot?.row.placeUnder(this.timeAt(event), y, this.length / plot.clientWidth);
    };
    this.area.addEventListener("pointermove", (event) => {
      const place = !event.buttons && under(event);
      showTooltip(event, place && tooltipOf(place));
    });
    this.area.addEventListener("pointerleave", () => showTooltip());
    this.area.addEventListener("dblclick", (event) => {
      const place = under(event);
      if (event.target.closest(".plot")) place ? this.show(place) : this.zoom(...this.whole);
    });
    this.area.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
    this.area.addEventListener("pointerdown", (down) => {
      if (down.button || !down.target.closest(".plot")) return;
      const since = this.timeAt(down);
      const pans = down.shiftKey || down.pointerType === "touch";
      const band = element("i", { className: "band" });
      const edges = (event) => [since, this.timeAt(event)].sort((a, b) => a - b);
      const drawBand = (event) => {
        down.target.closest(".lanes").querySelector(".overlay").append(band);
        Object.assign(band.style, this.across(...edges(event)));
      };
      drag(down, (event) => (pans ? this.pan(since - this.timeAt(event)) : drawBand(event)), (event, moved) => {
        band.remove();
        if (event.type === "pointercancel") return;
        if (!moved) this.select(under(down) ?? null);
        else if (!pans) this.zoom(...edges(event));
      });
    });
    this.thumb.parentElement.addEventListener("pointerdown", (down) => {
      const box = this.thumb.parentElement.getBoundingClientRect();
      const timeAt = (event) => this.whole[0] + ((event.clientX - box.left) / box.width) * (this.whole[1] - this.whole[0]);
      const grip = down.target === this.thumb ? timeAt(down) - this.range[0] : this.length / 2;
      const move = (event) => this.pan(timeAt(event) - grip - this.range[0]);
      move(down);
      drag(down, move, () => {});
    });
  }

  // A pinch arrives as the wheel with Ctrl held. The plain wheel is left to scroll the page.
  turnWheel(event) {
    const pixels = event.deltaMode ? 30 : 1;
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) this.scale(2 ** Math.min(Math.max((event.deltaY * pixels) / 60, -0.7), 0.7), this.timeAt(event));
    else if (sideways) this.pan((sideways * pixels * this.length) / this.ruler.clientWidth);
    else return;
    event.preventDefault();
  }
}

function drag(down, move, finish) {
  const listening = new AbortController();
  let moved = false;
  const listen = (type, handle) => addEventListener(type, handle, { signal: listening.signal });
  listen("pointermove", (event) => (moved ||= Math.abs(event.clientX - down.clientX) >= LEAST_DRAG) && move(event));
  for (const type of ["pointerup", "pointercancel"]) {
    listen(type, (event) => {
      listening.abort();
      finish(event, moved);
    });
  }
}

function timelineOf(node) {
  if (!built.has(node)) built.set(node, new Timeline(node));
  return built.get(node);
}

const timelineNodes = [...document.querySelectorAll(".timeline")];
const buildShown = () => timelineNodes.filter((node) => node.offsetWidth).forEach(timelineOf);
addEventListener("panelshown", buildShown);
addEventListener("printwidth", () => built.forEach((timeline) => timeline.draw()));
buildShown();
