import type { Author, Script, Scripts } from './scripts.js';
import type { Snapshot } from './snapshot.js';
import type { Position } from './source-map.js';
import { isBefore } from './syntax.js';

/** An object with more edges is taken for a table, whose keys are data. */
export const MAX_FIELDS = 96;

/** A function, or for a scope the first function that sees it. */
export interface Site {
  name: string;
  /** As it was written: a path, or a name such as `node:events`. */
  file: string;
  line: number;
  author: Author;
  /** As it ran. */
  script: Script;
  position: Position;
}

/** Whose code a snapshot's functions, suspended calls, scopes and objects belong to. */
export class Code {
  readonly scripts: Scripts;
  /** The outermost scope of each module. */
  readonly modules: number[];
  /** The `exports` of the user's CommonJS modules. Their properties count as variables. */
  readonly commonExports = new Map<number, Site>();
  readonly #heap: Snapshot;
  readonly #functions = new Map<number, Site | undefined>();
  readonly #scopes: (Site | undefined)[];
  /** The scopes that have no other around them, by the code that they are instances of. */
  readonly #outermost = new Map<number, number[]>();

  constructor(heap: Snapshot, scripts: Scripts) {
    this.#heap = heap;
    this.scripts = scripts;
    this.#scopes = Array.from({ length: heap.nodeCount });
    for (let node = 0; node < heap.nodeCount; node++) {
      const site = heap.type(node) === 'closure' && this.#functionAt(node);
      if (site) this.#claim(heap.field(node, 'context'), site);
      else if (heap.type(node) === 'object' && heap.name(node) === 'Module') this.#addExports(node);
    }
    // A CommonJS module whose functions share no variable has no scope, and those of its calls are then outermost.
    // There are many of each, where a module has one.
    this.modules = [...this.#outermost.values()].flatMap((scopes) => (scopes.length === 1 ? scopes : []));
  }

  isScope(node: number): boolean {
    return this.#heap.type(node) === 'object' && this.#heap.name(node).startsWith('system / Context');
  }

  /**
   * The names that a variable of a block may have. V8 only numbers the edges of a block's scope, and skips variables
   * that hold a small integer, so each of those may shift the edge by one name.
   */
  blockVariablesAt(scope: number, edge: number): string[] {
    const heap = this.#heap;
    const edges = [...heap.edges(scope)];
    const info = heap.field(scope, 'scope_info');
    if (info === undefined || edges.some((each) => heap.edgeType(each) === 'context')) return [];
    const names = [...heap.edges(info)].map((each) => heap.targets[each]!).filter((node) => heap.isString(node));
    const numbered = 1 + heap.edgeIndex(edges.findLast((each) => heap.edgeType(each) === 'hidden')!);
    const first = heap.edgeIndex(edge);
    return names.slice(first, first + 1 + Math.max(0, names.length - numbered)).map((node) => heap.name(node));
  }

  /** A generator or an async function that is waiting. Its name is no guide: it may be its function's. */
  isCall(node: number): boolean {
    const heap = this.#heap;
    return heap.type(node) === 'object' && heap.field(node, 'parameters_and_registers') !== undefined;
  }

  siteOf(node: number): Site | undefined {
    if (this.#heap.type(node) === 'closure') return this.#functionAt(node);
    return this.isCall(node)
      ? this.#functionAt(this.#heap.field(node, 'function')!)
      : (this.#scopes[node] ?? this.commonExports.get(node));
  }

  /** The class of an object, and then those that it extends. The language's own classes have no site. */
  classesOf(node: number): Site[] {
    const heap = this.#heap;
    const sites: Site[] = [];
    for (let at = heap.property(node, '__proto__'); at !== undefined; at = heap.property(at, '__proto__')) {
      const constructor = heap.property(at, 'constructor');
      const site = constructor !== undefined && heap.type(constructor) === 'closure' && this.#functionAt(constructor);
      if (site) sites.push(site);
    }
    return sites;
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
    if (script !== undefined && heap.isString(script)) {
      const ran = { script: this.scripts.get(heap.name(script)), position: heap.position(closure) };
      site = { ...ran.script.originOf(ran.position), ...ran, name: heap.name(closure) };
    }
    this.#functions.set(shared, site);
    return site;
  }

  #addExports(module: number): void {
    const heap = this.#heap;
    const [filename, exports] = [heap.property(module, 'filename'), heap.property(module, 'exports')];
    if (filename === undefined || exports === undefined || heap.name(exports) !== 'Object') return;
    const script = this.scripts.get(heap.name(filename));
    if (script.author !== 'user' || heap.edgeCount(exports) > MAX_FIELDS) return;
    const position = { line: 1, column: 0 };
    this.commonExports.set(exports, { name: '', file: script.file, line: 1, author: 'user', script, position });
  }

  #claim(innermost: number | undefined, site: Site): void {
    for (let scope = innermost; scope !== undefined && this.isScope(scope);) {
      const known = this.#scopes[scope];
      if (known && !isBefore(site.position, known.position)) return;
      const outer = this.#heap.field(scope, 'previous');
      const isOutermost = outer === undefined || !this.isScope(outer);
      // A bundle's first function may be a package's, but the bundle is the user's.
      const { author, file } = site.script;
      this.#scopes[scope] = isOutermost && author !== site.author ? { ...site, author, file } : site;
      if (!known && isOutermost) {
        const code = this.#heap.field(scope, 'scope_info') ?? scope;
        if (!this.#outermost.get(code)?.push(scope)) this.#outermost.set(code, [scope]);
      }
      scope = outer;
    }
  }
}
