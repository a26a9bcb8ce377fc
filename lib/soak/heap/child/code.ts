import { isAbsolute } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Snapshot } from './snapshot.js';

const SEPAL = fileURLToPath(new URL('../../../', import.meta.url));

type Author = 'user' | 'package' | 'sepal' | 'node';

/** A function, or for a scope the first function that sees it. */
export interface Site {
  name: string;
  /** A path, or a name such as `node:events`. */
  file: string;
  line: number;
  author: Author;
}

function fileOf(script: string): string {
  if (!script.startsWith('file:///')) return script;
  try {
    return fileURLToPath(script);
  } catch {
    return script; // `vm` lets a script take any name.
  }
}

function authorOf(file: string): Author {
  if (!isAbsolute(file)) return 'node';
  if (file.startsWith(SEPAL)) return 'sepal';
  return /[\\/]node_modules[\\/]/.test(file) ? 'package' : 'user';
}

/** Whose code a snapshot's functions, suspended calls and scopes belong to. */
export class Code {
  /** The outermost scope of each module. */
  readonly modules: number[] = [];
  readonly #heap: Snapshot;
  readonly #functions = new Map<number, Site | undefined>();
  readonly #scopes: (Site | undefined)[];

  constructor(heap: Snapshot) {
    this.#heap = heap;
    this.#scopes = Array.from({ length: heap.nodeCount });
    for (let node = 0; node < heap.nodeCount; node++) {
      const site = heap.type(node) === 'closure' && this.#functionAt(node);
      if (site) this.#claim(heap.field(node, 'context'), site);
    }
  }

  isScope(node: number): boolean {
    return this.#heap.type(node) === 'object' && this.#heap.name(node).startsWith('system / Context');
  }

  /** A generator or an async function that is waiting. Its name is no guide: it may be its function's. */
  isCall(node: number): boolean {
    const heap = this.#heap;
    return heap.type(node) === 'object' && heap.field(node, 'parameters_and_registers') !== undefined;
  }

  siteOf(node: number): Site | undefined {
    if (this.#heap.type(node) === 'closure') return this.#functionAt(node);
    return this.isCall(node) ? this.#functionAt(this.#heap.field(node, 'function')!) : this.#scopes[node];
  }

  /** An exported variable is not in its module's scope. It has a cell, which follows its name in a hash table. */
  *exportsOf(scope: number): Generator<[name: string, cell: number]> {
    const heap = this.#heap;
    const module = heap.field(scope, 'extension');
    if (module === undefined || !heap.name(module).includes('SourceTextModule')) return;
    const table = [...heap.edges(module)].map((edge) => heap.targets[edge]!).find((to) => heap.type(to) === 'array');
    if (table === undefined) return;
    for (const edge of heap.edges(table)) {
      const [key, cell] = [heap.targets[edge]!, heap.targets[edge + 1]!];
      if (heap.type(key) === 'string' && heap.name(cell) === 'system / Cell') yield [heap.name(key), cell];
    }
  }

  #functionAt(closure: number): Site | undefined {
    const heap = this.#heap;
    const shared = heap.field(closure, 'shared');
    if (shared === undefined) return undefined;
    if (this.#functions.has(shared)) return this.#functions.get(shared);
    // The field's name depends on V8's version. Under a debugger or coverage, a record stands in between.
    const holder = heap.field(shared, 'script') ?? heap.field(shared, 'script_or_debug_info');
    const script = heap.field(heap.field(holder, 'script') ?? holder, 'name');
    let site: Site | undefined;
    if (script !== undefined && heap.type(script).endsWith('string')) {
      const file = fileOf(heap.name(script));
      site = { name: heap.name(closure), file, line: heap.line(closure), author: authorOf(file) };
    }
    this.#functions.set(shared, site);
    return site;
  }

  #claim(innermost: number | undefined, site: Site): void {
    for (let scope = innermost; scope !== undefined && this.isScope(scope);) {
      const known = this.#scopes[scope];
      if (known && known.line <= site.line) return;
      this.#scopes[scope] = site;
      const outer = this.#heap.field(scope, 'previous');
      if (!known && (outer === undefined || !this.isScope(outer))) this.modules.push(scope);
      scope = outer;
    }
  }
}
