// What Python does with a template's values.

/** A value of the Jinja library. That of a list is an array of these, and that of a dictionary is a Map. */
export interface Value {
  readonly type: string;
  readonly value: unknown;
  toString(): string;
}

/** The library gives None the value undefined or null, depending on where it came from. */
const plain = ({ type, value }: Value): unknown => (type === 'NullValue' ? null : value);

export function equal(left: Value, right: Value): boolean {
  const [a, b] = [plain(left), plain(right)];
  if (a === b) return true;
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, i) => equal(item, b[i]));
  if (a instanceof Map && b instanceof Map) {
    return a.size === b.size && [...a].every(([key, item]) => b.has(key) && equal(item, b.get(key)));
  }
  return [a, b].every((each) => typeof each === 'number' || typeof each === 'boolean') && Number(a) === Number(b);
}

function repr(item: Value): string {
  if (typeof item.value !== 'string') return str(item);
  const inner = JSON.stringify(item.value).slice(1, -1).replaceAll('\\"', '"');
  return inner.includes("'") && !inner.includes('"') ? `"${inner}"` : `'${inner.replaceAll("'", "\\'")}'`;
}

export function str(item: Value): string {
  const value = plain(item);
  if (value === undefined) return '';
  if (value === null) return 'None';
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (Array.isArray(value)) return `[${value.map(repr).join(', ')}]`;
  if (!(value instanceof Map)) return item.toString();
  return `{${[...value].map(([key, each]) => `${repr({ type: '', value: key })}: ${repr(each)}`).join(', ')}}`;
}

/** Unlike JavaScript's, these have the separators U+001C to U+001F and U+0085, and lack the BOM. */
const SPACES =
  '\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a' +
  '\u2028\u2029\u202f\u205f\u3000';

export function strip(text: string, side: 'both' | 'start' | 'end', characters = SPACES): string {
  let [start, end] = [0, text.length];
  if (side !== 'end') while (start < end && characters.includes(text[start]!)) start++;
  if (side !== 'start') while (start < end && characters.includes(text[end - 1]!)) end--;
  return text.slice(start, end);
}

/** The most that Jinja's sandbox allows. */
const MAX_RANGE = 100_000;

function range(first: number, second?: number, step = 1): number[] {
  const [start, stop] = second === undefined ? [0, first] : [first, second];
  const length = Math.max(0, Math.ceil((stop - start) / step));
  if (!(length <= MAX_RANGE)) throw new Error(`A range may have at most ${MAX_RANGE} numbers`);
  return Array.from({ length }, (_, i) => start + i * step);
}

/** In English, whatever the machine's language. */
function strftimeNow(format: string): string {
  const now = new Date();
  const padded = (number: number): string => String(number).padStart(2, '0');
  const named = (options: Intl.DateTimeFormatOptions): string => now.toLocaleString('en-US', options);
  const fields: Record<string, () => string> = {
    Y: () => String(now.getFullYear()),
    m: () => padded(now.getMonth() + 1),
    d: () => padded(now.getDate()),
    H: () => padded(now.getHours()),
    M: () => padded(now.getMinutes()),
    S: () => padded(now.getSeconds()),
    b: () => named({ month: 'short' }),
    B: () => named({ month: 'long' }),
    a: () => named({ weekday: 'short' }),
    A: () => named({ weekday: 'long' }),
    '%': () => '%',
  };
  return format.replace(/%(.)/g, (whole, letter: string) => fields[letter]?.() ?? whole);
}

/** What transformers gives every template. */
export const GLOBALS = {
  true: true,
  false: false,
  none: null,
  True: true,
  False: false,
  None: null,
  range,
  strftime_now: strftimeNow,
  raise_exception(message: string): never {
    throw new Error(message);
  },
};
