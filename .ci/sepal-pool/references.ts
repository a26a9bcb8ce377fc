// What one compiled file needs. Tokens are enough for that, and unlike a syntax tree they can be had from a `.d.ts`.
import { type Token, tokenizer, tokTypes } from 'acorn';

export interface References {
  /** As an import names them: a relative path, a package or a module of Node. */
  specifiers: string[];
  /** What `ownFile` is asked for, by its path in `lib/`. */
  ownFiles: string[];
}

/** The tokens before a string, joined by spaces, when that string names a module. */
const BEFORE_SPECIFIER = /(^| )(from|import|(import|require|(require|meta) \. resolve) \(|createRequire \(.*\) \()$/;
const BEFORE_OWN_FILE = /(^|(?<!function) )ownFile \($/;
/** Enough for `createRequire(import.meta.url)(`. */
const TOKENS_BEFORE = 9;

export function referencesOf(code: string): References {
  const references: References = { specifiers: [], ownFiles: [] };
  const recent: string[] = [];
  for (const token of tokenizer(code, { ecmaVersion: 'latest' })) {
    const before = recent.join(' ');
    const text = token.type === tokTypes.string ? (token as Token & { value: string }).value : undefined;
    if (BEFORE_OWN_FILE.test(before)) {
      if (text === undefined) throw new Error('ownFile must be given a plain string, so that its file can be packed');
      references.ownFiles.push(text);
    } else if (text !== undefined && (BEFORE_SPECIFIER.test(before) || /^\.\.?\/.*\.\w+$/.test(text))) {
      // A relative path to a file counts wherever it stands, as in `new URL(path, import.meta.url)`.
      references.specifiers.push(text);
    }
    if (recent.push(code.slice(token.start, token.end)) > TOKENS_BEFORE) recent.shift();
  }
  return references;
}
