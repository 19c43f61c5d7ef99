// The ways into the timelines: links, and the search.
"use strict";

let found = null; // by the last search

// A view may stand in several timelines. The one that is open will do, and else the one that it leads.
function timelineWith(lane) {
  const position = (node) => node.dataset.views.split(",").indexOf(`${lane.view.index}`);
  const node = bestOf(timelineNodes.filter((node) => position(node) >= 0), (node) => 2 * Boolean(node.offsetWidth) - position(node));
  if (node) reveal(node);
  return node && timelineOf(node);
}

// Every step that is drawn, those at hand first, and the longest bars first. Close-ups only repeat parts of steps.
function barsNamed(words, near) {
  const fits = (bar) => bar.name.toLowerCase().includes(words) || shortName(bar.name).toLowerCase().includes(words);
  const own = near.blocks.map((block) => block.view);
  const drawn = new Set(timelineNodes.flatMap((node) => node.dataset.views.split(",").map(Number)));
  const others = [...drawn].filter((index) => !timelines.views[index].is_close_up).map(viewAt).filter((view) => !own.includes(view));
  return [own, others].flatMap((views) => {
    const bars = views.flatMap((view) => view.lanes).flatMap((lane) => [lane.work, ...lane.threads.map((track) => track.bars)].flat());
    return bars.filter(fits).sort((a, b) => b.busy - a.busy);
  });
}

function find(input, near, backwards) {
  const words = input.value.trim().toLowerCase();
  if (words !== found?.words) found = { words, bars: words ? barsNamed(words, near) : [], at: backwards ? 0 : -1 };
  const { bars } = found;
  found.at = (found.at + (backwards ? -1 : 1) + bars.length) % bars.length;
  const timeline = bars.length ? timelineWith(bars[found.at].lane) : near;
  if (bars.length) timeline.show(bars[found.at]);
  const box = timeline.node.querySelector("[type=search]");
  box.value = input.value;
  box.nextElementSibling.textContent = bars.length ? `${found.at + 1} of ${bars.length.toLocaleString("en")}` : words && "none";
  box.focus({ preventScroll: true });
}

// A link shows its own place, whatever was zoomed, selected or opened before.
routes.push((link) => {
  const place = placeAt(link);
  const [, view, index] = link.match(/^rank\.(\d+)\.(\d+)$/) ?? [];
  const lane = place?.lane ?? (timelines.views[view] && viewAt(+view).lanes[index]);
  const timeline = lane && timelineWith(lane);
  if (!timeline) return false;
  const row = timeline.reset(lane);
  if (place) timeline.show(place);
  else row.node.scrollIntoView({ block: "center" });
  return true;
});

// The panel itself is left for `follow` to open.
routes.push((link) => {
  for (const node of document.getElementById(link)?.querySelectorAll(":scope[role=tabpanel] .timeline") ?? []) built.get(node)?.reset();
  return false;
});
