// A place of a timeline in words: what it is, what stands next to it, and what the host was doing.
"use strict";

const MOST_FRAMES = 5; // of a stack, the innermost
const PASSING_FRAME = /^<built-in |: (__torch_(function|dispatch)__|wrapper)$/;
const LONGEST_LINK = 90; // characters

function barTitle(place) {
  if (!place.kind) return `Idle for ${duration(place.end - place.start)}`;
  if (place.count === 1) return place.name;
  const noun = place.kind === "compute" || place.kind === "fused" ? "kernels" : place.kind === "copy" ? "copies" : "calls";
  return `${place.count.toLocaleString("en")} short ${noun}, merged`;
}

function whereAndWhen(place) {
  const { lane, track } = place;
  const length = place.kind ? `, for ${duration(place.end - place.start)}` : "";
  const who = [`Rank ${lane.rank}${lane.host ? ` on ${lane.host}` : ""}`, track?.name].filter(Boolean).join(", ");
  return `${who}; at ${duration(place.start)} in ${lane.view.name}${length}`;
}

function barLink(bar) {
  const text = bar.count === 1 ? shortName(bar.name) : barTitle(bar);
  const cut = text.length > LONGEST_LINK ? `${text.slice(0, LONGEST_LINK - 1)}…` : text;
  return element("a", { href: `#${linkTo(bar)}`, title: bar.name }, cut);
}

const timed = (bar) => [barLink(bar), " ", element("span", { className: "unbroken" }, `(${duration(bar.busy)})`)];

function stackLinks(stack) {
  // Frames that pass a call on say nothing, and what an operator calls is its own business, but for the innermost.
  const passesOn = (bar, at) => PASSING_FRAME.test(bar.name) || (bar.kind === "operator" && stack[at - 1]?.kind === "operator");
  const telling = stack.filter((bar, at) => at === stack.length - 1 || !passesOn(bar, at));
  const place = telling.findLast((bar) => bar.kind === "annotation" || bar.name.startsWith("nn.Module: "));
  const inner = telling.slice(-MOST_FRAMES);
  const outer = place && !inner.includes(place) ? [barLink(place), " › …"] : telling.length > inner.length ? ["…"] : [];
  return [...outer, ...inner.flatMap((bar) => [" › ", barLink(bar)]).slice(outer.length ? 0 : 1)];
}

function neighbourRows(place, counts) {
  const { before, beside, after } = neighbours(place, counts);
  const none = "nothing in the stretch that is drawn";
  const count = beside.reduce((sum, bar) => sum + bar.count, 0);
  const last = bestOf(beside, (bar) => bar.end);
  return [
    ["Before it", before ? timed(before) : none],
    ["Beside it", last && [count > 1 ? `${count.toLocaleString("en")} kernels, the last ` : "", ...timed(last)]],
    ["After it", after ? timed(after) : none],
  ];
}

function hostRow(place, start, end, counts) {
  if (!place.lane.threads.length) return ["Host", "Its spans were not recorded."];
  const stack = stackDuring(place.lane, neighbours(place, counts).after?.thread, start, end);
  return ["Host was in", stack.length ? stackLinks(stack) : "no one span for much of this time"];
}

function launchRow(bar) {
  const launch = bar.start - bar.lead;
  const stack = bar.lead < 0 || launch < bar.lane.drawn[0] ? [] : stackDuring(bar.lane, bar.thread, launch, launch + 1);
  const earlier = launch < bar.lane.drawn[0] ? ", which is before the stretch that is drawn" : "";
  const when = bar.lead > 0 ? `${duration(bar.lead)} before it ran${earlier}` : "as it ran";
  return ["Launched", (bar.lead > 0 || stack.length > 0) && [when, stack.length ? ", from " : "", ...stackLinks(stack)]];
}

function callRows(bar) {
  const { call, lane } = bar;
  const [site, group, reason] = [call.site, call.group, call.reason].map(textOf);
  const late = call.late_rank === lane.rank ? null : lateCall(call, lane.view);
  const rank = late ? element("a", { href: `#${linkTo(late)}` }, `rank ${call.late_rank}`) : `rank ${call.late_rank}`;
  let wait = call.wait < 0 ? "unknown: it has no certain partner on another recorded rank" : "none";
  const beganLater = (other) => other.collective === call.collective && other.bar?.start > bar.start;
  // A wait is what a call lasts beyond the shortest member's, and with gloo that one may have begun first.
  if (call.wait > 0 && late && late.start < bar.start) wait = [`${duration(call.wait)} longer than on `, rank, ", which began earlier"];
  else if (call.wait > 0) wait = [`${duration(call.wait)} for `, rank];
  else if (call.late_rank === lane.rank) wait = lane.view.calls.some(beganLater) ? "none: it is the shortest of the members' calls" : "none: this rank came last";
  const node = timelines.site_nodes[call.site];
  const stretch = bestOf(lane.exposed.filter((piece) => piece.call === call), (piece) => piece.busy);
  return [
    ["Call", [textOf(call.op), group && (/^group/i.test(group) ? group : `group ${group}`), bar.bytes && size(bar.bytes)].filter(Boolean).join(", ")],
    ["Site", node ? element("a", { href: `#${node}` }, site) : site],
    ["Exposed", call.exposed < 0 ? "unknown" : call.exposed ? `${duration(call.exposed)}: ${reason}` : "none of it"],
    ["Waiting", [wait, call.transfer < 0 ? "" : `; transfer ${duration(call.transfer)}`].flat()],
    ...(lane.has_exposure ? neighbourRows(bar, isKernel) : []),
    call.held_by_host && stretch ? hostRow(bar, stretch.start, stretch.end, isKernel) : [],
    launchRow(bar),
  ];
}

function spanRows(span) {
  const { lane } = span;
  const around = stackDuring(lane, span.track.name, span.start, span.end).filter((bar) => bar !== span);
  const isOwn = (bar) => bar.lead >= 0 && (bar.thread ?? span.track.name) === span.track.name;
  const launched = lane.work.filter((bar) => isOwn(bar) && span.start <= bar.start - bar.lead && bar.start - bar.lead < span.end);
  const [longest, idle] = [bestOf(launched, (bar) => bar.busy), idleDuring(span)];
  return [
    ["Inside", stackLinks(around.filter((bar) => bar.start <= span.start && bar.end >= span.end))],
    ["Device", lane.has_exposure && (idle ? `idle for ${duration(idle)} of that` : "busy throughout")],
    ["Launched", longest && [...timed(longest), launched.length > 1 ? " and shorter work" : ""]],
  ];
}

function detailRows(place) {
  const any = () => true;
  if (!place.kind) return [hostRow(place, place.start, place.end, any), ...neighbourRows(place, any)];
  if (place.isHost) return spanRows(place);
  if (place.call) return callRows(place);
  if (place.count > 1) return [["Busy", duration(place.busy)], ["Longest", place.name]];
  const sized = ["Size", place.bytes && size(place.bytes)];
  return [sized, ...neighbourRows(place, (bar) => bar.track === place.track), launchRow(place)];
}

// `without` names the rows that the reader has in front of them already.
function describePlace(place, without = []) {
  const rows = [["Where", whereAndWhen(place)], ...detailRows(place)].filter(([term]) => !without.includes(term));
  return [element("p", { className: "name" }, barTitle(place)), factList(rows)];
}

function tooltipOf(place) {
  const call = place.call;
  const lines = [
    call && textOf(call.site),
    call?.exposed > 0 && `Exposed for ${duration(call.exposed)}` + (call.wait > 0 ? `; waits ${duration(call.wait)} for rank ${call.late_rank}` : ""),
    place.count > 1 && `Busy for ${duration(place.busy)}. The longest: ${place.name}`,
    whereAndWhen(place),
  ];
  return [barTitle(place), ...lines.filter(Boolean)];
}
