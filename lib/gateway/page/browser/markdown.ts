// markdown-it only parses. The elements are made here, so no HTML that a model writes reaches the document.
import { make } from './dom.js';
import markdownIt, { type Token } from './markdown-it.js';
import type { Element } from './window.js';

const parser = markdownIt({ html: false, breaks: true });
parser.validateLink = (url): boolean => /^(https?:\/\/|mailto:)/i.test(url);

function link(url: unknown): Element {
  const href = String(url);
  return make('a', { href, title: href, target: '_blank', rel: 'noopener noreferrer' });
}

/** `tag` is one of the parser's own, such as `p` or `li`. */
function container(token: Token): Element {
  if (token.tag === 'a') return link(token.attrGet('href'));
  // The policy forbids a style attribute, so a cell's alignment becomes its class.
  const alignment = String(token.attrGet('style') ?? '').replace('text-align:', '');
  return make(token.tag, { class: alignment, start: String(token.attrGet('start') ?? '') });
}

function addLeaf(parent: Element, token: Token): void {
  const { type, tag, content } = token;
  if (type === 'inline') addTokens(parent, token.children ?? []);
  else if (type === 'fence' || type === 'code_block') parent.append(make('pre', '', content));
  else if (type === 'code_inline') parent.append(make('code', '', content));
  else if (tag === 'br' || tag === 'hr') parent.append(make(tag, ''));
  else if (type === 'image') {
    // Loading an image would tell its host of the reader, and its URL can carry the chat.
    const anchor = link(token.attrGet('src'));
    anchor.append(content || 'image');
    parent.append(anchor);
  } else parent.append(content);
}

function addTokens(root: Element, tokens: readonly Token[]): void {
  const open = [root];
  // The paragraphs of a tight list are hidden.
  for (const token of tokens.filter(({ hidden }) => !hidden)) {
    const parent = open.at(-1)!;
    if (token.nesting === 0) addLeaf(parent, token);
    else if (token.nesting < 0) open.pop();
    else {
      open.push(container(token));
      parent.append(open.at(-1)!);
    }
  }
}

export function renderMarkdown(text: string): Element {
  const root = make('div', 'markdown');
  addTokens(root, parser.parse(text, {}));
  return root;
}
