import { MAX_FIELDS } from './code.js';
import type { Snapshot } from './snapshot.js';
import { twinsOf } from './twins.js';
import { isV8Internal, isGlobal, NONE, type RetainerTree } from './tree.js';

/** Beyond these limits, an object is counted in the place of its retainer. */
const MAX_PLACES = 1_000_000;
const MAX_DEPTH = 60;

const MAX_NEW_NODES = 25;

/** Joins the names of a variable that may be one of several. */
export const OR = ' or ';

/** How a place is reached. A `local` is a register of a waiting call, which has a number and no name. */
export type Link = 'root' | 'variable' | 'local' | 'property' | 'entry' | 'internal';

/** All the objects of one kind that are retained in the same way, such as the Dates in `tenants[…].visits[…]`. */
export class Place {
  readonly children = new Map<string, Place>();
  readonly depth: number;
  /** Objects in the later snapshot, and in the earlier one. */
  count = 0;
  countBefore = 0;
  /** Objects of the earlier snapshot that are gone. */
  died = 0;
  /** Of these objects and their backing stores. */
  ownGrowth = 0;
  /** These three include every place below. */
  bytes = 0;
  growth = 0;
  diedBytes = 0;
  /** The largest backing store that holds no references. */
  numbersBytes = 0;
  /** One of its nodes in the later snapshot, and some that only the later one has. */
  example = NONE;
  readonly newNodes: number[] = [];
  /** Its objects hold one another. */
  isChain = false;

  constructor(
    readonly parent: Place | undefined,
    readonly link: Link,
    readonly name: string,
    readonly kind: string,
  ) {
    this.depth = parent ? parent.depth + 1 : 0;
  }

  get added(): number {
    return this.count - this.countBefore;
  }
}

/** From the root, so that each place is at the index of its depth. */
export const chainTo = (place: Place): Place[] => (place.parent ? [...chainTo(place.parent), place] : [place]);

/** Without the file that tells it apart from others of its name. */
export const shortKind = (place: Place): string => place.kind.split('\n')[0]!;

/** Backing stores, boxes and the pieces of a string are part of what holds them. */
function isPart({ heap, parents, exportNames }: RetainerTree, node: number): boolean {
  const type = heap.type(node);
  if (type === 'array' || isV8Internal(heap, node)) return true;
  if (heap.isString(node)) return heap.isString(parents[node]!);
  if (type !== 'hidden' && type !== 'native') return false;
  return (
    exportNames.has(node) ||
    /^system \/ (Property(Array|Cell)|\w*Cell|JSArrayBufferData|\w*(Hash|Dict)\w+)$/.test(heap.name(node))
  );
}

function kindOf({ heap, code }: RetainerTree, node: number): string {
  const type = heap.type(node);
  if (heap.isString(node)) return 'string';
  if (type === 'number' || type === 'bigint' || type === 'symbol') return type;
  if (type === 'regexp') return 'RegExp';
  const site = code.siteOf(node);
  const where = site ? `\n${site.file}` : '';
  if (code.isScope(node)) return `scope${where}`;
  if (code.commonExports.has(node)) return `scope${where}\nexports`;
  if (type === 'closure') return `function ${heap.name(node)}`.trim() + (site ? `${where}:${site.line}` : '');
  if (code.isCall(node)) return `waiting call${site?.name ? ` of ${site.name}` : ''}${where}:${site?.line}`;
  if (isGlobal(heap, node)) return 'globalThis';
  return heap.name(node).replace(/^system \/ /, '') || type;
}

/** Some crowded objects are no tables. One with a symbol among a few hundred keys is a framework's, such as Fastify. */
function isTable(heap: Snapshot, node: number): boolean {
  const fields = heap.edgeCount(node);
  if (fields <= MAX_FIELDS || isGlobal(heap, node) || heap.name(node) === 'process') return false;
  return fields > 3 * MAX_FIELDS || ![...heap.edges(node)].some((edge) => heap.edgeName(edge).startsWith('<symbol'));
}

function linkOf(tree: RetainerTree, node: number): [Link, string] {
  const { heap, parents, edges } = tree;
  const [parent, edge] = [parents[node]!, edges[node]!];
  if (heap.type(parent) === 'synthetic' && !heap.name(parent).startsWith('Node /')) return ['root', ''];
  const exported = tree.exportNames.get(parent);
  if (exported !== undefined) return ['variable', exported];
  if (isV8Internal(heap, parent)) return ['internal', ''];
  if (isPart(tree, parent)) {
    const via = edges[parent]!;
    if (heap.edgeName(via) === 'parameters_and_registers') return ['local', heap.edgeName(edge)];
    return heap.edgeType(via) === 'context' ? ['variable', heap.edgeName(via)] : ['entry', ''];
  }
  const [type, name] = [heap.edgeType(edge), heap.edgeName(edge)];
  if (type === 'context' || (type === 'property' && tree.code.commonExports.has(parent))) return ['variable', name];
  const names = type === 'hidden' && tree.code.isScope(parent) ? tree.code.blockVariablesAt(parent, edge) : [];
  if (names.length > 0) return ['variable', names.join(OR)];
  if (type === 'element') return ['entry', ''];
  if (type !== 'property')
    return ['internal', name.includes('WeakMap') ? 'value in a WeakMap' : /^\d+$/.test(name) ? '' : name];
  // A key that is no identifier is data as well, and may be a secret.
  return isTable(heap, parent) || !/^(#?[\p{ID_Start}$_][\p{ID_Continue}$]*|<symbol.*>)$/u.test(name)
    ? ['entry', '']
    : ['property', name];
}

class Places {
  readonly all = [new Place(undefined, 'root', '', '')];

  /** The place of `node`, given that of its retainer. */
  below(above: Place, tree: RetainerTree, node: number): Place {
    if (node === 0 || isPart(tree, node) || above.depth >= MAX_DEPTH) return above;
    const [link, name] = linkOf(tree, node);
    const kind = kindOf(tree, node);
    const key = `${link} ${name} ${kind}`;
    let place = above.children.get(key);
    // The links of a list, or the levels of a tree, share the place of the first.
    for (let earlier = above; !place && link !== 'entry' && earlier.parent; earlier = earlier.parent) {
      if (earlier.parent.kind === above.kind && earlier.parent.children.get(key) === earlier) place = earlier;
    }
    if (place === above) above.isChain = true;
    if (place || this.all.length >= MAX_PLACES) return place ?? above;
    place = new Place(above, link, name, kind);
    above.children.set(key, place);
    this.all.push(place);
    return place;
  }
}

const sizeOf = (heap: Snapshot, node: number): number => (isV8Internal(heap, node) ? 0 : heap.sizes[node]!);

export interface Comparison {
  /** Parents come before their children, so the root is the first. */
  places: Place[];
  /** 1 for each node of the later snapshot that the earlier one has too. */
  survived: Uint8Array;
}

/**
 * Counts the objects of both snapshots in one tree of places. An object that is in both counts where the later one has
 * it, so a changed path shows no growth. A freed object counts below its last retainer, which offsets its replacement.
 */
export function compare(before: RetainerTree, after: RetainerTree): Comparison {
  const places = new Places();
  const root = places.all[0]!;
  const now: Place[] = Array.from({ length: after.heap.nodeCount });
  for (const node of after.nodes) now[node] = places.below(now[after.parents[node]!] ?? root, after, node);

  const twins = twinsOf(before.heap, after.heap);
  const survived = new Uint8Array(after.heap.nodeCount);
  const then: Place[] = Array.from({ length: before.heap.nodeCount });
  for (const node of before.nodes) {
    const twin = twins?.[node] ?? NONE;
    const same = twin !== NONE && now[twin] !== undefined;
    const place = same ? now[twin]! : places.below(then[before.parents[node]!] ?? root, before, node);
    const size = sizeOf(before.heap, node);
    then[node] = place;
    place.ownGrowth -= size;
    // Objects of Node's C++ may be numbered anew in each snapshot.
    const died = twins !== undefined && !same && !before.heap.name(node).startsWith('Node / ');
    if (same) survived[twin] = 1;
    if (died) place.diedBytes += size;
    if (same ? isPart(after, twin) : isPart(before, node)) continue;
    place.countBefore++;
    if (died) place.died++;
  }

  for (const node of after.nodes) {
    const { heap } = after;
    const place = now[node]!;
    const size = sizeOf(heap, node);
    place.bytes += size;
    place.ownGrowth += size;
    if (heap.type(node) === 'array' && heap.edgeCount(node) <= 1) {
      place.numbersBytes = Math.max(place.numbersBytes, size);
    }
    if (isPart(after, node)) continue;
    place.count++;
    place.example = node;
  }

  for (const node of after.nodes) {
    const place = now[node]!;
    // Without ids, any object at a place that gained some may be new.
    if (!twins) survived[node] = Number(place.added <= 0);
    if (!survived[node] && !isPart(after, node) && place.newNodes.length < MAX_NEW_NODES) place.newNodes.push(node);
  }

  for (const place of places.all.toReversed()) {
    place.growth += place.ownGrowth;
    if (!place.parent) continue;
    place.parent.growth += place.growth;
    place.parent.bytes += place.bytes;
    place.parent.diedBytes += place.diedBytes;
  }
  return { places: places.all, survived };
}
