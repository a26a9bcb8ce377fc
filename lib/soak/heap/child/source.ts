import { readFileSync, statSync } from 'node:fs';
import { MB } from '../../../limits.js';

const MAX_SOURCE_BYTES = 16 * MB;

/** Longer lines are minified, and their number would help nobody. */
const MAX_LINE_CHARS = 1_000;

interface Declaration {
  name: string;
  line: number;
}

/** A snapshot keeps only the start of each script, so the text comes from the file. Empty if that is gone. */
export function readLines(file: string): string[] {
  try {
    const stats = statSync(file);
    if (!stats.isFile() || stats.size > MAX_SOURCE_BYTES) return [];
    return readFileSync(file, 'utf8')
      .replace(/^\uFEFF/, '')
      .split(/\r\n|[\r\n]/)
      .map((text) => (text.length > MAX_LINE_CHARS || /^\s*(\/\/|\/?\*)/.test(text) ? '' : text));
  } catch {
    return [];
  }
}

const indentOf = (text: string): number => text.search(/\S/);
const wordOf = (name: string): string => `(?<![\\w$.])${name.replace(/[^\p{ID_Continue}]/gu, '\\$&')}(?![\\w$])`;

/**
 * The line that declares a variable which the function at `usedAt` can see. For a module's variable, `usedAt` is null.
 * V8 records no position for variables, so this goes by the text and its indentation.
 */
export function lineOfVariable(lines: string[], name: string, usedAt: number | null): number | undefined {
  const word = wordOf(name);
  const declares = new RegExp(`\\b(const|let|var|class|function)\\s+([^=;]*|[^;(]*,\\s*)${word}`);
  const found = lines.flatMap((text, index) => (declares.test(text) ? [index + 1] : []));
  if (usedAt === null) return found.sort((a, b) => indentOf(lines[a - 1]!) - indentOf(lines[b - 1]!))[0];
  if (found.length > 0) return found.findLast((line) => line <= usedAt) ?? found[0];
  const parameter = new RegExp(`[(,]\\s*${word}.*(=>|\\{)|${word}\\s*=>`);
  return lines.slice(0, usedAt).findLastIndex((text) => parameter.test(text)) + 1 || usedAt;
}

function initialiserOf(kind: string): RegExp {
  if (kind === 'Array') return /^(\[|(new )?Array\b)/;
  if (kind === 'Object') return /^(\{|Object\.create\b)/;
  if (kind === 'string') return /^['"`]/;
  return new RegExp(`^(new )?([\\w$]+\\.)*?${wordOf(kind)}`);
}

/**
 * Which local of the function at `start` holds an object of this kind. A snapshot has only the object's `rank` among
 * the `total` of its kind in the call's registers, which V8 gives out in the order of declaration.
 */
export function guessLocal(
  lines: string[],
  start: number,
  { kind, rank, total }: { kind: string; rank: number; total: number },
): Declaration | undefined {
  const indent = indentOf(lines[start - 1] ?? '');
  const end = lines.findIndex((text, index) => index >= start && /^\s*\}/.test(text) && indentOf(text) <= indent);
  const body = lines.slice(start - 1, end < 0 ? start : end);
  const initialiser = initialiserOf(kind);
  const declared = body.flatMap((text, index) =>
    [...text.matchAll(/\b(?:const|let|var)\s+([\w$]+)(?:\s*:[^=;]+)?\s*=\s*(?=(.*))/g)]
      .filter((match) => initialiser.test(match[2]!))
      .map((match) => ({ name: match[1]!, line: start + index })),
  );
  if (declared.length === total) return declared[rank];
  const changed = declared.filter(({ name, line }) => {
    const changes = new RegExp(`${wordOf(name)}(\\.(push|unshift|set|add)\\(|(\\[.*\\])? *\\+?=[^=>])`);
    return body.slice(line - start + 1).some((text) => changes.test(text));
  });
  return changed.length === 1 ? changed[0] : undefined;
}
