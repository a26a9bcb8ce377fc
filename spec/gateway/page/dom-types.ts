/// <reference lib="dom" />
// Compiles only if the browser has all that the page's own types claim.
import type * as page from '#lib/gateway/page/browser/window.js';

export const claims: [page.Window, page.Element, page.TextArea, page.Text] = [
  window,
  document.createElement('div'),
  document.createElement('textarea'),
  document.createTextNode(''),
];
