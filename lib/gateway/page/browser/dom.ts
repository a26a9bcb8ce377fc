// Text reaches the document only as text nodes and attribute values, so it stays text.
import { type Element, type Node, type Text, window } from './window.js';

export type Child = Node | string;

export const byId = (id: string): Element => window.document.getElementById(id)!;

/** A string in place of the attributes is the class. */
export function make(tag: string, attributes: string | Record<string, string>, ...children: Child[]): Element {
  const element = window.document.createElement(tag);
  const named = typeof attributes === 'string' ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) if (value) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Gives `parent` these children by changing only what differs, so that selections, scrolling and focus stay. */
export function update(parent: Element, ...children: Child[]): void {
  patchChildren(parent, make('div', '', ...children));
}

function patchChildren(parent: Node, wanted: Node): void {
  const [olds, news] = [Array.from(parent.childNodes), Array.from(wanted.childNodes)];
  for (const [i, node] of news.entries()) {
    const old = olds[i];
    if (!old) parent.appendChild(node);
    else if (old.nodeName !== node.nodeName) parent.replaceChild(node, old);
    else if (node.nodeName === '#text') patchText(old as Text, (node as Text).data);
    else patchElement(old as Element, node as Element);
  }
  for (const old of olds.slice(news.length)) parent.removeChild(old);
}

function patchText(node: Text, wanted: string): void {
  const { data } = node;
  if (data === wanted) return;
  let same = 0;
  while (data[same] === wanted[same]) same++;
  node.replaceData(same, data.length - same, wanted.slice(same));
}

function patchElement(element: Element, wanted: Element): void {
  for (const name of new Set([...element.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // Whether thoughts are folded is up to the reader.
    if (name === 'open' || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  patchChildren(element, wanted);
}
