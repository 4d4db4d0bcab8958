// The little that the pages need of a framework.

export const $ = (selector) => document.querySelector(selector);

/** `element("p.muted", "text")`. A string is always text, never HTML. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  made.append(...children);
  return made;
}

export const button = (label, onclick) => Object.assign(element("button", label), { onclick });

export const link = (href, ...children) => Object.assign(element("a", ...children), { href });

export function markCurrent(nav, hash) {
  for (const each of nav.children) each.ariaCurrent = each.hash === hash ? "page" : null;
}

/** What a list says while it has no items. That must be nothing until it is known to have none. */
export const setEmptyText = (list, text) => (list.dataset.empty = text);

/** Fills a description list, without the facts that are empty. Unchanged, it keeps its focus and its selection. */
export function showFacts(list, facts) {
  const known = Object.entries(facts).filter(([, value]) => value);
  const rows = known.flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  if (rows.map((row) => row.textContent).join("") !== list.textContent) list.replaceChildren(...rows);
}

/** Leaves an unchanged node alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = text;
}

export function setState(node, state, label = state) {
  if (node.dataset.state !== state) node.dataset.state = state;
  setText(node, label);
}

/** Gives a function that shows items in `parent`. `make(item)` gives `{node, update}`, kept as long as its key is. */
export function keyedList(parent, keyOf, make) {
  let views = new Map();
  return (items) => {
    const before = views;
    views = new Map(items.map((item, index) => [keyOf(item, index), before.get(keyOf(item, index)) ?? make(item)]));
    for (const [key, view] of before) if (!views.has(key)) view.node.remove();
    let next = parent.firstChild;
    [...views.values()].forEach((view, index) => {
      if (view.item !== items[index]) view.update((view.item = items[index]));
      if (view.node === next) next = next.nextSibling;
      else parent.insertBefore(view.node, next);
    });
  };
}

/** Gives a function that shows a growing text. Each line is a block, so that only the last is laid out again. */
export function growingText(parent) {
  let shown = "";
  return (text) => {
    if (!text.startsWith(shown)) {
      parent.replaceChildren();
      shown = "";
    }
    if (text === shown) return;
    for (const piece of text.slice(shown.length).split(/(?<=\n)/)) {
      const open = parent.lastChild?.firstChild;
      if (open && !open.data.endsWith("\n")) open.appendData(piece);
      else parent.append(Object.assign(element("div", piece), { dir: "auto" }));
    }
    shown = text;
  };
}
