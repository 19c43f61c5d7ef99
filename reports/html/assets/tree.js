// Zoomable trees: each box is as wide as its share of the time. A click zooms to it, and describes it underneath.
"use strict";

const TREE_ROW = 27; // pixels
const MOST_TREE_ROWS = 11; // below the zoomed box; a click on the last goes deeper
const LEAST_BOX = 0.002; // of the width
const LEAST_NUMBERED = 5; // boxes; the numbers of fewer would not read as a series
const treeSpecs = pageData("trees");
const treeNodes = new Map();

// Boxes whose names differ only in a number, as layers do, show just that number where there is no room for more.
function numberAlike(nodes) {
  const alike = new Map();
  for (const node of nodes) {
    const pattern = node.name.replace(/\d+/g, "#");
    alike.set(pattern, [...(alike.get(pattern) ?? []), node]);
  }
  for (const own of [...alike.values()].filter((own) => own.length >= LEAST_NUMBERED)) {
    const numbers = own.map((node) => node.name.match(/\d+/g) ?? []);
    const place = numbers[0].findIndex((number, at) => numbers.some((other) => other[at] !== number));
    own.forEach((node, at) => (node.number = numbers[at][place]));
  }
}

class Tree {
  constructor(figure) {
    const { root, first, top, example } = treeSpecs[figure.dataset.tree];
    Object.assign(this, { figure, root, example, boxes: figure.querySelector(".boxes"), card: figure.querySelector(".card") });
    const adopt = (node, parent) => {
      Object.assign(node, { parent, tree: this, children: node.children ?? [] });
      for (const id of node.ids ?? []) treeNodes.set(id, node);
      for (const child of node.children) adopt(child, node);
      numberAlike(node.children);
    };
    adopt(root, null);
    this.reset = () => this.select(...[first, top].map((path) => path.reduce((node, at) => node.children[at], root)));
    this.reset();
  }

  // `top` is the box that gets the whole width.
  select(selected, top) {
    const boxes = [];
    let rows = 0;
    const add = (node, row, left, width) => {
      boxes.push(this.box(node, node === selected, `top:${row * TREE_ROW}px;left:${100 * left}%;width:${100 * width}%`));
      rows = Math.max(rows, row + 1);
    };
    const above = [];
    for (let node = top.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node, row) => add(node, row, 0, 1));
    boxes.forEach((box) => box.classList.add("above"));
    const descend = (node, depth, left, width) => {
      add(node, above.length + depth, left, width);
      const total = Math.max(node.ns, node.children.reduce((sum, child) => sum + child.ns, 0));
      for (const child of depth < MOST_TREE_ROWS ? node.children : []) {
        const own = (width * child.ns) / total;
        if (own >= LEAST_BOX) descend(child, depth + 1, left, own);
        left += own;
      }
    };
    descend(top, 0, 0, 1);
    const hadFocus = this.boxes.contains(document.activeElement);
    this.rows = Math.max(rows, this.rows ?? 0); // never shrinks, or the page would jump under the pointer
    this.boxes.style.height = `${this.rows * TREE_ROW}px`;
    this.boxes.replaceChildren(...boxes);
    if (hadFocus) this.boxes.querySelector("[aria-current=true]").focus({ preventScroll: true });
    this.describe(selected);
  }

  box(node, isSelected, style) {
    const text = [element("span", {}, shortName(node.name)), element("b", {}, duration(node.ns))];
    const box = element("button", { className: node.colour, style, ariaCurrent: isSelected }, ...text);
    if (node.number) box.prepend(element("small", { ariaHidden: true }, node.number));
    const parts = (node.parts ?? []).map(([colour, share]) => element("i", { className: colour, style: `flex:${share}` }));
    if (parts.length > 1) box.append(element("u", {}, ...parts));
    box.onclick = () => this.select(node, node.children.length ? node : (node.parent ?? node));
    box.onpointermove = (event) => showTooltip(event, [node.title ?? node.name, node.facts[0][1]]);
    box.onpointerleave = () => showTooltip();
    return box;
  }

  describe(node) {
    const own = element("div", {}, element("p", { className: "name" }, node.title ?? node.name), factList(node.facts));
    const place = node.link && placeAt(node.link);
    const link = place && element("a", { href: `#${node.link}`, className: "go" }, "Show in the timeline ↓");
    const heading = place && element("p", { className: "caption" }, `${node.example ?? this.example} `, link);
    const example = place ? [element("div", {}, heading, ...describePlace(place, ["Site"]))] : [];
    this.card.replaceChildren(own, ...example);
  }
}

const trees = new Map([...document.querySelectorAll(".tree")].map((figure) => [figure, new Tree(figure)]));

routes.push((id) => {
  const node = treeNodes.get(id);
  for (const figure of document.getElementById(id)?.querySelectorAll(":scope[role=tabpanel] .tree") ?? []) trees.get(figure).reset();
  if (!node) return false;
  reveal(node.tree.figure);
  node.tree.select(node, node.parent ?? node);
  node.tree.figure.closest("section").scrollIntoView();
  return true;
});
