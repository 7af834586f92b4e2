// Makes elements, and updates them in place. A string always becomes text, never markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

// What would be invisible, or would reorder the text around it.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]/u;
// Line ends, tabs and the joiners inside an emoji are ordinary text.
const ORDINARY = /\r?\n|\t|\p{Extended_Pictographic}\ufe0f?(?:\u200d(?=\p{Extended_Pictographic}))?/u;
const EITHER = new RegExp(`(${ORDINARY.source})|${UNSEEN.source}`, "gu");

/** The text, with each invisible character spelled out as ⟨U+202E⟩. @param {string} text */
export function visible(text) {
  return text.replace(EITHER, (found, ordinary) => {
    const code = found.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return ordinary ?? `⟨U+${code}⟩`;
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Reflect.set(element, name, value);
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
function nodesOf(children) {
  return children.flat().flatMap((child) => {
    if (child instanceof Node) return [child];
    if (child === null || child === undefined || child === false || child === "") return [];
    return [document.createTextNode(visible(String(child)))];
  });
}

/**
 * Makes these very nodes the children. One that is there already is not moved, since that would end its focus.
 * @param {Node} parent @param {Child[]} children
 */
export function arrange(parent, ...children) {
  const nodes = nodesOf(children);
  const wanted = new Set(nodes);
  for (const old of [...parent.childNodes]) {
    if (!wanted.has(old)) old.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Makes the children look like these, and changes only what differs, so focus, selection and scroll survive.
 * Elements are paired by tag and `data-key`, in order. Of their handlers, only `onclick` is brought up to date.
 * @param {Node} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = nodesOf(children).map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    if (!old) return fresh;
    update(old, fresh);
    return old;
  });
  arrange(parent, nodes);
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue && !isBeingSelected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a disclosure is open is the reader's choice.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
  patch(old, [...fresh.childNodes]);
}

/** Output that someone is copying holds still. @param {Node} text */
function isBeingSelected(text) {
  const selection = getSelection();
  return (
    text.parentElement?.tagName === "PRE" && !selection?.isCollapsed && selection?.containsNode(text, true)
  );
}
