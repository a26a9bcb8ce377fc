import { type AnyNode, type Function as FunctionNode, parse } from 'acorn';
import { MB } from '../../../limits.js';
import type { Position } from './source-map.js';

/** A syntax tree takes about a hundred times the memory of its text. */
const MAX_PARSED_CHARS = 24 * MB;

export type Syntax = AnyNode & { parent?: Syntax };

const isNode = (value: unknown): value is Syntax => typeof (value as Syntax | null | undefined)?.type === 'string';

function parseAs(text: string, sourceType: 'module' | 'commonjs'): Syntax | undefined {
  try {
    return parse(text, { ecmaVersion: 'latest', sourceType, locations: true });
  } catch {
    return undefined;
  }
}

/** Every node of a script with its `parent`, in the order of the text. Empty if it cannot be parsed. */
export function parseTree(text: string): Syntax[] {
  const root = text.length <= MAX_PARSED_CHARS && (parseAs(text, 'module') ?? parseAs(text, 'commonjs'));
  const nodes = root ? [root] : [];
  for (const node of nodes) {
    for (const child of Object.values(node).flat()) {
      if (!isNode(child) || child === node.parent || child.parent) continue;
      child.parent = node;
      nodes.push(child);
    }
  }
  return nodes.sort((a, b) => a.start - b.start);
}

export const isFunction = (node: Syntax): node is Syntax & FunctionNode => node.type.includes('Function');

export const startOf = (node: Syntax): Position => node.loc!.start;

export const isBefore = (a: Position, b: Position): boolean => (a.line - b.line || a.column - b.column) < 0;

/** The nearest node around `node` that passes the test. */
export function around(node: Syntax, test: (outer: Syntax) => boolean): Syntax | undefined {
  let outer = node.parent;
  while (outer && !test(outer)) outer = outer.parent;
  return outer;
}

/** What a name, a private name or a quoted key spells. */
export function nameOf(node: AnyNode | null | undefined): string | undefined {
  if (node?.type === 'Identifier') return node.name;
  if (node?.type === 'PrivateIdentifier') return `#${node.name}`;
  return node?.type === 'Literal' && typeof node.value === 'string' ? node.value : undefined;
}
