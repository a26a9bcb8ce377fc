import { type SepalError, show } from '../../errors.js';
import { broken, isObject, type JsonObject, unsupported } from './files.js';

/** Reads typed values from a configuration file. Null counts as absent, and every error names the key. */
export class Keys {
  readonly #path: string;
  readonly #values: JsonObject;
  readonly #prefix: string;

  constructor(path: string, values: JsonObject, prefix = '') {
    this.#path = path;
    this.#values = values;
    this.#prefix = prefix;
  }

  names(): string[] {
    return Object.keys(this.#values).filter((key) => this.has(key));
  }

  get(key: string): unknown {
    return this.#values[key] ?? undefined;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  count(key: string, fallback?: number, { min = 1, max = 2 ** 31 - 1 } = {}): number {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value;
    throw this.wrong(key, `an integer from ${min} to ${max}`);
  }

  positive(key: string, fallback?: number): number {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'number' && Number.isFinite(value) && value > 0) return value;
    throw this.wrong(key, 'a number above 0');
  }

  flag(key: string, fallback = false): boolean {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'boolean') return value;
    throw this.wrong(key, 'true or false');
  }

  section(key: string): Keys {
    const value = this.get(key) ?? {};
    if (isObject(value)) return new Keys(this.#path, value, `${this.#prefix}${key}.`);
    throw this.wrong(key, 'an object');
  }

  /** Refuses a key that is set to anything but the values that Sepal implements. */
  only(key: string, ...allowed: unknown[]): void {
    if (this.has(key) && !allowed.includes(this.get(key))) {
      throw this.unsupported(key, `Sepal implements only ${allowed.map(show).join(', ')}`);
    }
  }

  wrong(key: string, expected: string): SepalError {
    return broken(this.#path, `${this.#describe(key)}. It must be ${expected}`);
  }

  unsupported(key: string, advice: string): SepalError {
    return unsupported(this.#path, `${this.#describe(key)}. ${advice}`);
  }

  #describe(key: string): string {
    const name = `"${this.#prefix}${key}"`;
    return this.has(key) ? `has ${name}: ${show(this.get(key))}` : `has no ${name}`;
  }
}
