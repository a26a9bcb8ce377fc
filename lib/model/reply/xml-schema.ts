// Qwen's XML writes a string bare and any other value as JSON, so both its grammar and its parser need each value's types.
import { SepalError } from '../../errors.js';
import { sum } from '../../sum.js';
import { isObject, type JsonObject } from '../checkpoint/files.js';
import { Work } from '../grammar/work.js';

/** A schema with one type, and no `$ref` or union at its top. */
export type Alternative = JsonObject & { readonly type: string };

const TYPES = ['string', 'number', 'boolean', 'null', 'array', 'object'];
const MAX_DEPTH = 64;
/** In keywords and listed values that are read. With usual tools, the grammar's own limit comes first. */
const MAX_WORK = 200_000;

/** A request's tools share one, since they are all read on the main thread. */
export const xmlWork = (): Work =>
  new Work(MAX_WORK, () => new SepalError('INVALID_ARGUMENT', "The tools' schemas are too large to enforce"));

export const typeOf = (value: unknown): string =>
  value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;

/** The values of `const` or `enum`. */
export const listedValues = (schema: JsonObject): unknown[] | undefined =>
  'const' in schema ? [schema.const] : Array.isArray(schema.enum) ? schema.enum : undefined;

/** One tool's parameters. */
export class XmlSchema {
  readonly root: JsonObject;
  readonly label: string;
  readonly work: Work;
  /** The ways to give the arguments. Most tools have one. */
  readonly objects: readonly Alternative[];
  readonly #known = new Map<unknown, Alternative[]>();

  constructor(root: JsonObject, label: string, work = xmlWork()) {
    this.root = root;
    this.label = label;
    this.work = work;
    this.objects = this.alternatives(root).filter(({ type }) => type === 'object');
  }

  alternatives(schema: unknown): Alternative[] {
    if (!this.#known.has(schema)) this.#known.set(schema, this.#expand(schema, {}, 0));
    return this.#known.get(schema)!;
  }

  /** As `typeOf` names them. */
  typesOf(key: string): Set<string> {
    const alternatives = this.objects.flatMap((object) => this.alternatives(propertyOf(object, key)));
    return new Set(alternatives.map(({ type }) => (type === 'integer' ? 'number' : type)));
  }

  /** `outer` has the keywords that stood beside the `$ref` or union that led here. */
  #expand(schema: unknown, outer: JsonObject, depth: number): Alternative[] {
    if (depth > MAX_DEPTH) throw this.refusal('is too deep, or refers to itself without end');
    if (schema === false) return [];
    const own = merge(outer, isObject(schema) ? schema : {});
    const size = sizeOf(own);
    this.work.spend(size);
    const { $ref, ...besideRef } = own;
    if (typeof $ref === 'string') return this.#expand(this.#lookUp($ref), besideRef, depth + 1);
    for (const keyword of ['anyOf', 'oneOf', 'allOf']) {
      const { [keyword]: parts, ...beside } = own;
      if (!Array.isArray(parts) || (keyword === 'allOf' && parts.length !== 1)) continue;
      return parts.flatMap((part) => this.#expand(part, beside, depth + 1));
    }
    const listed = listedValues(own)?.map(typeOf);
    const types = [own.type ?? TYPES].flat() as string[];
    this.work.spend(types.length * size);
    const isListed = (type: string): boolean => listed?.includes(type === 'integer' ? 'number' : type) ?? true;
    return types.filter(isListed).map((type) => ({ ...own, type }));
  }

  #lookUp(ref: string): unknown {
    const [start, ...path] = ref.split('/').map((part) => part.replaceAll('~1', '/').replaceAll('~0', '~'));
    const step = (at: unknown, key: string): unknown =>
      at && Object.hasOwn(at, key) ? (at as JsonObject)[key] : undefined;
    const found = start === '#' ? path.reduce(step, this.root) : undefined;
    if (found === undefined) throw this.refusal(`has a $ref to ${JSON.stringify(ref)}, which is not in it`);
    return found;
  }

  refusal(problem: string): SepalError {
    return new SepalError('INVALID_ARGUMENT', `${this.label} ${problem}`);
  }
}

/** About what it costs to copy a schema, and to go through its lists. */
export function sizeOf(schema: JsonObject): number {
  const lists = [schema, schema.properties, schema.required, schema.enum];
  return sum(lists.map((list) => (list && typeof list === 'object' ? Object.keys(list).length : 0))) + 1;
}

function merge(outer: JsonObject, inner: JsonObject): JsonObject {
  const merged = { ...outer, ...inner };
  if (isObject(outer.properties) && isObject(inner.properties)) {
    merged.properties = { ...outer.properties, ...inner.properties };
  }
  if (outer.required && inner.required) merged.required = [outer.required, inner.required].flat();
  return merged;
}

export const propertyOf = ({ properties, additionalProperties }: JsonObject, key: string): unknown =>
  isObject(properties) && Object.hasOwn(properties, key) ? properties[key] : (additionalProperties ?? true);
