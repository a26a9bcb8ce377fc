import { readFileSync, statSync } from 'node:fs';
import { messageOf, SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import type { Position } from './source-map.js';

/** Each file is read whole, one after the other. */
const MAX_SNAPSHOT_BYTES = 1024 * MB;

/** A string's name is its contents, and nothing here needs more than the start of one. */
const MAX_NAME_CHARS = 1_024;

const [COMMA, CLOSE, QUOTE, BACKSLASH, ZERO] = Buffer.from(',]"\\0') as unknown as [
  number,
  number,
  number,
  number,
  number,
];

interface Header {
  node_count: number;
  edge_count: number;
  meta: {
    node_fields: string[];
    node_types: [string[]];
    edge_fields: string[];
    edge_types: [string[]];
    location_fields: string[];
  };
}

function startOf(file: Buffer, section: string, from: number): number {
  const opening = `"${section}":[`;
  const at = file.indexOf(opening, from);
  if (at < 0) throw new Error(`it has no "${section}"`);
  return at + opening.length;
}

/** Reads a flat list of `rows` records of integers, and keeps one column for each wanted field. */
function readTable<Field extends string>(
  file: Buffer,
  from: number,
  rows: number,
  fields: string[],
  wanted: Field[],
): Record<Field, Uint32Array> {
  if (!(rows * fields.length * 2 <= file.length)) throw new Error('it is cut short');
  const table = {} as Record<Field, Uint32Array>;
  for (const field of wanted) {
    if (!fields.includes(field)) throw new Error(`it has no field "${field}"`);
    table[field] = new Uint32Array(rows);
  }
  const columns = fields.map((field): Uint32Array | undefined => table[field as Field]);
  let at = from;
  for (let row = 0; row < rows; row++) {
    for (const column of columns) {
      let value = 0;
      for (let byte = file[at++]; byte !== COMMA && byte !== CLOSE; byte = file[at++]) {
        if (byte === undefined) throw new Error('it is cut short');
        if (byte >= ZERO) value = value * 10 + byte - ZERO;
      }
      if (column) column[row] = Math.min(value, 2 ** 32 - 1);
    }
  }
  return table;
}

function countNumbers(file: Buffer, from: number): number {
  let commas = 0;
  for (let at = from; at < file.length && file[at] !== CLOSE; at++) if (file[at] === COMMA) commas++;
  return commas && commas + 1;
}

/** Where each string's opening quote is, and then where the list ends. */
function indexStrings(list: Buffer): Uint32Array {
  const starts = [];
  for (let at = 0; at < list.length; at++) {
    if (list[at] === CLOSE) return Uint32Array.from(starts.concat(at));
    if (list[at] !== QUOTE) continue;
    starts.push(at++);
    while (at < list.length && list[at] !== QUOTE) at += list[at] === BACKSLASH ? 2 : 1;
  }
  throw new Error('it is cut short');
}

/**
 * A V8 heap snapshot as a graph, whose nodes and edges are indices. Node 0 is the root. The file can be longer than
 * the longest string, so it never goes through JSON.parse whole, and a name is decoded when it is first asked for.
 */
export class Snapshot {
  readonly nodeCount: number;
  /** An object has the same id in every snapshot of its thread. */
  readonly ids: Uint32Array;
  readonly sizes: Uint32Array;
  /** A node's edges end where those of the next one begin. */
  readonly firstEdges: Uint32Array;
  readonly targets: Uint32Array;
  readonly #meta: Header['meta'];
  readonly #nodes: Record<'type' | 'name', Uint32Array>;
  readonly #edges: Record<'type' | 'name_or_index', Uint32Array>;
  readonly #lines: Uint32Array;
  readonly #columns: Uint32Array;
  readonly #strings: Buffer;
  readonly #stringStarts: Uint32Array;
  readonly #decoded: (string | undefined)[];

  /** Refuses a file that is missing or too large, without reading it. */
  static check(path: string): void {
    const bytes = statSync(path, { throwIfNoEntry: false })?.size;
    if (bytes === undefined) throw new SepalError('BAD_SNAPSHOT', `There is no heap snapshot at ${path}`);
    if (bytes <= MAX_SNAPSHOT_BYTES) return;
    const sizes = `${Math.ceil(bytes / MB)} MB, and at most ${MAX_SNAPSHOT_BYTES / MB} MB are analysed`;
    throw new SepalError('SNAPSHOT_TOO_LARGE', `The heap snapshot ${path} has ${sizes}. Open it in DevTools`);
  }

  static read(path: string): Snapshot {
    try {
      return new Snapshot(readFileSync(path));
    } catch (cause) {
      throw new SepalError('BAD_SNAPSHOT', `Cannot read ${path} as a V8 heap snapshot: ${messageOf(cause)}`, { cause });
    }
  }

  constructor(file: Buffer) {
    const nodesAt = startOf(file, 'nodes', 0);
    const header = (JSON.parse(`${file.toString('utf8', 0, nodesAt).trimStart()}]}`) as { snapshot: Header }).snapshot;
    const { node_fields: nodeFields, edge_fields: edgeFields, location_fields: locationFields } = header.meta;
    const count = header.node_count;
    const nodes = readTable(file, nodesAt, count, nodeFields, ['type', 'name', 'id', 'self_size', 'edge_count']);
    const edgesAt = startOf(file, 'edges', nodesAt);
    const edges = readTable(file, edgesAt, header.edge_count, edgeFields, ['type', 'name_or_index', 'to_node']);
    const locationsAt = startOf(file, 'locations', edgesAt);
    const located = countNumbers(file, locationsAt) / locationFields.length;
    const locations = readTable(file, locationsAt, located, locationFields, ['object_index', 'line', 'column']);

    this.nodeCount = count;
    this.ids = nodes.id;
    this.sizes = nodes.self_size;
    this.firstEdges = new Uint32Array(count + 1);
    nodes.edge_count.forEach((own, node) => (this.firstEdges[node + 1] = this.firstEdges[node]! + own));
    if (this.firstEdges[count] !== header.edge_count) throw new Error('its nodes and edges disagree');
    this.targets = edges.to_node;
    this.targets.forEach((offset, edge) => (this.targets[edge] = offset / nodeFields.length));
    this.#meta = header.meta;
    this.#nodes = nodes;
    this.#edges = edges;
    this.#lines = new Uint32Array(count);
    this.#columns = new Uint32Array(count);
    locations.object_index.forEach((at, row) => {
      this.#lines[at / nodeFields.length] = locations.line[row]! + 1;
      this.#columns[at / nodeFields.length] = locations.column[row]!;
    });
    this.#strings = Buffer.from(file.subarray(startOf(file, 'strings', locationsAt))); // A copy, so the file can go.
    this.#stringStarts = indexStrings(this.#strings);
    this.#decoded = Array.from({ length: this.#stringStarts.length });
  }

  type(node: number): string {
    return this.#meta.node_types[0][this.#nodes.type[node]!]!;
  }

  isString(node: number): boolean {
    return this.type(node).endsWith('string');
  }

  name(node: number): string {
    return this.#string(this.#nodes.name[node]!);
  }

  /** Where a function begins, in the code that ran. The line is 0 for a built-in one. */
  position(node: number): Position {
    return { line: this.#lines[node]!, column: this.#columns[node]! };
  }

  edgeType(edge: number): string {
    return this.#meta.edge_types[0][this.#edges.type[edge]!]!;
  }

  /** Empty for an edge that has only an index. */
  edgeName(edge: number): string {
    const type = this.edgeType(edge);
    return type === 'element' || type === 'hidden' ? '' : this.#string(this.#edges.name_or_index[edge]!);
  }

  /** Of an edge that has no name. */
  edgeIndex(edge: number): number {
    return this.#edges.name_or_index[edge]!;
  }

  edgeCount(node: number): number {
    return this.firstEdges[node + 1]! - this.firstEdges[node]!;
  }

  *edges(node: number): Generator<number> {
    for (let edge = this.firstEdges[node]!; edge < this.firstEdges[node + 1]!; edge++) yield edge;
  }

  /** What one of V8's own fields of `node` points to. */
  field(node: number | undefined, name: string): number | undefined {
    return this.#follow(node, 'internal', name);
  }

  property(node: number | undefined, name: string): number | undefined {
    return this.#follow(node, 'property', name);
  }

  #follow(node: number | undefined, type: string, name: string): number | undefined {
    if (node === undefined) return undefined;
    for (let edge = this.firstEdges[node]!; edge < this.firstEdges[node + 1]!; edge++) {
      if (this.edgeType(edge) === type && this.edgeName(edge) === name) return this.targets[edge];
    }
    return undefined;
  }

  #string(index: number): string {
    const known = this.#decoded[index];
    if (known !== undefined) return known;
    const end = this.#strings.lastIndexOf(QUOTE, this.#stringStarts[index + 1]! - 1) + 1;
    const text = JSON.parse(this.#strings.toString('utf8', this.#stringStarts[index], end)) as string;
    return (this.#decoded[index] = text.slice(0, MAX_NAME_CHARS));
  }
}
