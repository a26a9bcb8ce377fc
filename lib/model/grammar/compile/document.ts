// Reads a schema's keywords, and follows `$ref`, `allOf`, `anyOf` and `oneOf`.
import { unescape } from 'node:querystring';
import { clip, type SepalError, show } from '../../../errors.js';
import { isObject } from '../../checkpoint/files.js';
import type { JsonShape } from '../shape.js';
import type { Builder } from './builder.js';
import { CONSTRAINTS, UNENFORCED } from './keywords.js';

/** What should be a schema, and where it is. */
export interface Located {
  readonly schema: unknown;
  readonly path: string;
}

export interface Part extends Located {
  readonly schema: Readonly<Record<string, unknown>>;
  /** The schemas of the same value that led here. */
  readonly via: readonly object[];
}

/** All that one value must fit. */
export interface Demands {
  readonly parts: readonly Part[];
  /** Those of which no option has been taken yet. */
  readonly choices: readonly { readonly part: Part; readonly keyword: 'anyOf' | 'oneOf' }[];
  readonly isImpossible: boolean;
}

/** An object's properties, or a choice's options. The parser follows them all at once. */
export const MAX_WIDTH = 1000;
/** Schemas that lead to each other for one value. */
const MAX_CHAIN = 128;
const PART_COST = 40;
const NO_DEMANDS: Demands = { parts: [], choices: [], isImpossible: false };

export const isString = (value: unknown): value is string => typeof value === 'string';
export const isList = (value: unknown): value is unknown[] => Array.isArray(value);
export const isCount = (value: unknown): value is number => Number.isInteger(value) && (value as number) >= 0;

export function inside({ schema, path }: Located, ...keys: (string | number)[]): Located {
  for (const key of keys) {
    const holder = Object(schema) as Record<string, unknown>;
    schema = Object.hasOwn(holder, key) ? holder[key] : undefined;
    path += `/${key}`;
  }
  return { schema, path };
}

export class Document {
  readonly builder: Builder;
  readonly #shape: JsonShape;

  constructor(builder: Builder, shape: JsonShape) {
    this.builder = builder;
    this.#shape = shape;
  }

  /** Throws under `strict`. */
  leaveToModel({ path }: Located, keyword: string, reason?: string): undefined {
    if (!this.#shape.strict) return undefined;
    const why = reason ? `: ${reason}` : '';
    throw this.builder.refuse(`has "${keyword}" at ${clip(path, 300)}, which cannot be enforced${why}`);
  }

  /** A keyword's value, if it is of the right kind. */
  read<Value>(part: Part, keyword: string, fits: (value: unknown) => value is Value): Value | undefined {
    const value = part.schema[keyword];
    if (value === undefined) return undefined;
    this.builder.work.spend(isList(value) ? value.length : 1);
    if (fits(value)) return value;
    return this.#shape.strict ? this.leaveToModel(part, keyword, `it cannot be ${show(value)}`) : undefined;
  }

  readAll<Value>(parts: readonly Part[], keyword: string, fits: (value: unknown) => value is Value): Value[] {
    return parts.map((part) => this.read(part, keyword, fits)).filter((value) => value !== undefined);
  }

  /** The tightest of `minLength` and `maxLength`, or of their kin. */
  counts(parts: readonly Part[], name: 'Length' | 'Items' | 'Properties'): [min: number, max: number] {
    const [mins, maxes] = [this.readAll(parts, `min${name}`, isCount), this.readAll(parts, `max${name}`, isCount)];
    return [Math.max(0, ...mins), Math.min(...maxes)];
  }

  demands(schemas: readonly Located[], before = NO_DEMANDS, from: readonly object[] = []): Demands {
    const { work } = this.builder;
    const [parts, choices] = [[...before.parts], [...before.choices]];
    const seen = new Set<object>(parts.map(({ schema }) => schema));
    let { isImpossible } = before;
    work.spend(parts.length + choices.length);

    const add = ({ schema, path }: Located, via: readonly object[]): void => {
      work.spend(PART_COST + via.length);
      if (typeof schema === 'boolean') return void (isImpossible ||= !schema);
      if (!isObject(schema)) {
        if (!this.#shape.strict) return;
        throw this.builder.refuse(`has ${show(schema)} at ${clip(path, 300)}, where a schema must be`);
      }
      if (via.includes(schema)) throw this.#endless(path, 'refers to itself');
      if (via.length > MAX_CHAIN) throw this.#endless(path, `goes through over ${MAX_CHAIN} schemas`);
      if (seen.has(schema)) return;
      seen.add(schema);
      const part = { schema, path, via: [...via, schema] };
      if (CONSTRAINTS.some((keyword) => schema[keyword] !== undefined)) parts.push(part);
      if (parts.length > MAX_WIDTH) throw this.#endless(path, `joins over ${MAX_WIDTH} schemas`);
      isImpossible ||= this.#checkUnenforced(part);
      for (const keyword of ['anyOf', 'oneOf'] as const) {
        if (this.read(part, keyword, isList)) choices.push({ part, keyword });
      }
      const target = this.#follow(part);
      if (target) add(target, part.via);
      for (const index of this.read(part, 'allOf', isList)?.keys() ?? []) add(inside(part, 'allOf', index), part.via);
    };
    for (const each of schemas) add(each, from);
    return { parts, choices, isImpossible };
  }

  /** The demands with each option of their first choice. */
  branches({ choices: [choice, ...choices], ...others }: Demands): Demands[] {
    const { part, keyword } = choice!;
    const options = part.schema[keyword] as unknown[];
    if (options.length > MAX_WIDTH) {
      throw this.builder.refuse(`has over ${MAX_WIDTH} options in "${keyword}" at ${clip(part.path, 300)}`);
    }
    // Pydantic needs the property that tells the options apart, even if it has a default.
    const tag = inside(part, 'discriminator', 'propertyName').schema;
    const tagged = isString(tag) ? [{ schema: { required: [tag] }, path: part.path }] : [];
    return options.map((_, i) => this.demands([inside(part, keyword, i), ...tagged], { ...others, choices }, part.via));
  }

  #endless(path: string, problem: string): SepalError {
    return this.builder.refuse(`${problem} at ${clip(path, 300)}, with no object or array in between`);
  }

  /** Returns whether the part allows no value, as zod's `never` does. */
  #checkUnenforced(part: Part): boolean {
    const { not } = part.schema;
    const keys = isObject(not) ? Object.keys(not).length : undefined;
    this.builder.work.spend(4 * (keys ?? 0));
    if (not === true || keys === 0) return true;
    const keyword = UNENFORCED.find((each) => part.schema[each] !== undefined);
    if (keyword) this.leaveToModel(part, keyword);
    return false;
  }

  #follow(part: Part): Located | undefined {
    const reference = this.read(part, '$ref', isString);
    if (reference === undefined) return undefined;
    this.builder.work.spend(reference.length);
    const [start, ...names] = reference.split('/');
    let target: Located = { schema: this.#shape.root ?? this.#shape.json, path: '#' };
    for (const name of names) target = inside(target, unescape(name).replaceAll('~1', '/').replaceAll('~0', '~'));
    if (start === '#' && target.schema !== undefined) return target;
    return this.leaveToModel(part, '$ref', `${show(reference)} is not a path in this schema`);
  }
}
