import { Code } from './code.js';
import type { Scripts } from './scripts.js';
import type { Snapshot } from './snapshot.js';

/** How well an edge explains to a programmer why its target lives. Lower is better. */
const DATA = 0;
const RUNTIME = 1;
const TEMPORARY = 2;
const ENGINE = 3;
const WEAK = 4;

/** The other sets of roots are the engine's own tables, and the stack of the moment. */
const HANDLES = new Set(['(GC roots)', '(Global handles)', '(Traced handles)', '(Eternal handles)']);

export const NONE = -1;

/** One retainer for every live node: the user's variables where they reach it, and otherwise the shortest way. */
export class RetainerTree {
  readonly heap: Snapshot;
  readonly code: Code;
  readonly parents: Int32Array;
  /** The edge from the parent. NONE for a module's scope, its `exports`, and an export's cell. */
  readonly edges: Int32Array;
  readonly exportNames = new Map<number, string>();
  readonly #order: Uint32Array;
  #reached = 0;

  constructor(heap: Snapshot, scripts: Scripts) {
    this.heap = heap;
    this.code = new Code(heap, scripts);
    this.parents = new Int32Array(heap.nodeCount).fill(NONE);
    this.edges = new Int32Array(heap.nodeCount);
    this.#order = new Uint32Array(heap.nodeCount);

    this.#attach(0, 0, NONE);
    // Exports come first, so that they belong to their own module and not to one that requires them.
    for (const exports of this.code.commonExports.keys()) this.#attach(exports, 0, NONE);
    this.#attachModules(true);
    this.#spread(1, DATA);
    // The runtime's objects are attached from its own roots first. Otherwise a user's reference to one of them would
    // seem to retain all the others.
    const others = this.#reached;
    this.#attachModules(false);
    this.#visit(0, RUNTIME);
    this.#spread(others, RUNTIME);
    for (const worst of [RUNTIME, TEMPORARY, ENGINE]) this.#spread(0, worst);
  }

  /** Parents come before their children. */
  get nodes(): Uint32Array {
    return this.#order.subarray(0, this.#reached);
  }

  #attach(node: number, parent: number, edge: number): void {
    this.parents[node] = parent;
    this.edges[node] = edge;
    this.#order[this.#reached++] = node;
  }

  #attachModules(users: boolean): void {
    for (const scope of this.code.modules) {
      if ((this.code.siteOf(scope)!.author === 'user') !== users || this.parents[scope] !== NONE) continue;
      this.#attach(scope, 0, NONE);
      for (const [name, cell] of this.code.exportsOf(scope)) {
        if (this.parents[cell] !== NONE) continue;
        this.exportNames.set(cell, name);
        this.#attach(cell, scope, NONE);
      }
    }
  }

  #spread(from: number, worst: number): void {
    for (let at = from; at < this.#reached; at++) this.#visit(this.#order[at]!, worst);
  }

  #visit(node: number, worst: number): void {
    const { firstEdges, targets } = this.heap;
    for (let edge = firstEdges[node]!; edge < firstEdges[node + 1]!; edge++) {
      const target = targets[edge]!;
      if (this.parents[target] === NONE && this.#rank(node, edge, target) <= worst) this.#attach(target, node, edge);
    }
  }

  #rank(node: number, edge: number, target: number): number {
    const { heap, code } = this;
    const edgeType = heap.edgeType(edge);
    const type = heap.type(target);
    if (edgeType === 'weak' || (type === 'synthetic' && heap.name(target).endsWith(' strings)'))) return WEAK;
    if (isV8Internal(heap, target)) return ENGINE;
    if (type === 'synthetic')
      return heap.name(target).startsWith('(') && !HANDLES.has(heap.name(target)) ? ENGINE : RUNTIME;
    if (type === 'hidden' && heap.name(target).includes('NativeContext')) return ENGINE;
    const name = heap.edgeName(edge);
    // A WeakMap's value has an edge from its key too, and it is the key that keeps it.
    if (edgeType === 'internal' && heap.type(node) === 'array' && name.includes('WeakMap')) return ENGINE;
    // Node links the timers of one duration both ways, so the user's one timer would seem to hold all the others.
    if (name === '_idlePrev') return ENGINE;
    if (name === '_idleNext') return TEMPORARY;
    // A promise that Sepal is awaiting leads to all of Sepal's state, but is not what keeps it alive.
    if (name === 'extension' && code.siteOf(target)?.author === 'sepal') return TEMPORARY;
    if (name === '__proto__' || name === 'extension') return RUNTIME;
    if (code.isScope(target)) return code.siteOf(target)?.author === 'user' ? DATA : RUNTIME;
    return isGlobal(heap, target) ? RUNTIME : DATA;
  }
}

export const isGlobal = (heap: Snapshot, node: number): boolean =>
  heap.type(node) === 'object' && /^global\b/.test(heap.name(node));

/** Compiled code and hidden classes, which come and go with the optimiser. */
export function isV8Internal(heap: Snapshot, node: number): boolean {
  const type = heap.type(node);
  return type === 'code' || type === 'object shape' || (type === 'hidden' && heap.name(node).includes('WeakArrayList'));
}
