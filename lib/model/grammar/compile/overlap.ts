// A grammar cannot count the options that a value fits. So `oneOf` is enforced only where no value fits two.
import type { Demands, Document } from './document.js';
import type { JsonType } from './keywords.js';
import { readRequired, schemasOfProperty } from './objects.js';
import { readListed, readTypes, typeOf } from './values.js';

/** Of choices within options, and of properties within properties. */
const MAX_DEPTH = 4;

/** What tells one option from another. Each part is worked out once, when it is needed. */
class Outline {
  readonly types: readonly JsonType[];
  readonly listed: ReadonlyMap<string, unknown> | undefined;
  readonly required: readonly string[];
  readonly #document: Document;
  readonly #demands: Demands;
  readonly #properties = new Map<string, Outline>();
  #branches: Outline[] | undefined;

  constructor(document: Document, demands: Demands) {
    this.#document = document;
    this.#demands = demands;
    this.listed = readListed(document, demands.parts);
    const types = this.listed ? [...new Set(Array.from(this.listed.values(), typeOf))] : undefined;
    this.types = demands.isImpossible ? [] : (types ?? readTypes(document, demands.parts));
    this.required = [...readRequired(document, demands.parts)];
  }

  /** False if that cannot be shown. */
  isApartFrom(other: Outline, depth = 0): boolean {
    this.#document.builder.work.spend(2 + (this.listed?.size ?? 0));
    const shared = this.types.filter((type) => other.types.includes(type));
    if (shared.length === 0) return true;
    if (this.listed && other.listed) return [...this.listed.keys()].every((key) => !other.listed!.has(key));
    if (depth === MAX_DEPTH) return false;
    const differsIn = (name: string): boolean => this.#property(name).isApartFrom(other.#property(name), depth + 1);
    if (shared.join() === 'object' && (this.required.some(differsIn) || other.required.some(differsIn))) return true;
    const [open, rest] = this.#demands.choices.length > 0 ? [this, other] : [other, this];
    if (open.#demands.choices.length === 0) return false;
    open.#branches ??= this.#document.branches(open.#demands).map((each) => new Outline(this.#document, each));
    return open.#branches.every((branch) => branch.isApartFrom(rest, depth + 1));
  }

  #property(name: string): Outline {
    const document = this.#document;
    if (!this.#properties.has(name)) {
      const demands = document.demands(schemasOfProperty(document, this.#demands.parts, name));
      this.#properties.set(name, new Outline(document, demands));
    }
    return this.#properties.get(name)!;
  }
}

export function areApart(document: Document, options: readonly Demands[]): boolean {
  const outlines = options.map((option) => new Outline(document, option));
  return outlines.every((outline, i) => outlines.slice(0, i).every((other) => outline.isApartFrom(other)));
}
