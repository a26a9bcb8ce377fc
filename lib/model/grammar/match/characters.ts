// Which characters the first bytes of one can still become. `bytes` has a character for each byte.

export interface Spelling {
  /** Of code points. Both ends are included. */
  readonly ranges: readonly (readonly [first: number, last: number])[];
  /** 0 if the character is whole. Above 0, any this many continuation bytes of UTF-8 complete it. */
  readonly missing: number | undefined;
}

export const LAST_CODE_POINT = 0x10ffff;
const [HIGH_SURROGATE, LOW_SURROGATE, FIRST_ASTRAL] = [0xd800, 0xdc00, 0x10000];
/** By a character's number of bytes. A lower code point has a shorter spelling. */
const FIRST_OF_LENGTH = [0, 0, 0x80, 0x800, FIRST_ASTRAL];
const NOTHING: Spelling = { ranges: [], missing: undefined };

export const isContinuation = (byte: number): boolean => (byte & 0xc0) === 0x80;

const whole = (point: number): Spelling => ({ ranges: [[point, point]], missing: 0 });

export function spellUtf8(bytes: string): Spelling {
  const lead = bytes.charCodeAt(0);
  if (lead < 0x80) return whole(lead);
  const length = Math.clz32(~(lead << 24));
  if (length < 2 || length > 4) return NOTHING;
  let bits = lead & (0x7f >> length);
  for (let i = 1; i < bytes.length; i++) {
    if (!isContinuation(bytes.charCodeAt(i))) return NOTHING;
    bits = (bits << 6) | (bytes.charCodeAt(i) & 0x3f);
  }
  const missing = length - bytes.length;
  const [first, last] = [bits << (6 * missing), ((bits + 1) << (6 * missing)) - 1];
  const range = [Math.max(first, FIRST_OF_LENGTH[length]!), Math.min(last, LAST_CODE_POINT)] as const;
  if (range[0] > range[1]) return NOTHING;
  return { ranges: [range], missing: range[0] === first && range[1] === last ? missing : undefined };
}

const SHORT_ESCAPE = /^\\["\\/bfnrt]$/;
const START_OF_ESCAPE = /^\\(?:u([\da-fA-F]{0,4}))?$/;
const ESCAPE_LENGTH = '\\u0000'.length;

/** The UTF-16 units that the start of a `\u` escape can become, among those from `min` to `max`. */
function unitsOf(bytes: string, min: number, max: number): [number, number] | undefined {
  const [matched, hex = ''] = START_OF_ESCAPE.exec(bytes) ?? [];
  const first = Math.max(min, parseInt(hex.padEnd(4, '0'), 16));
  const last = Math.min(max, parseInt(hex.padEnd(4, 'f'), 16));
  return matched && first <= last ? [first, last] : undefined;
}

const pairOf = (high: number, low: number): number =>
  FIRST_ASTRAL + ((high - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);

function spellEscape(bytes: string): Spelling {
  if (SHORT_ESCAPE.test(bytes)) return whole((JSON.parse(`"${bytes}"`) as string).charCodeAt(0));
  const [head, tail] = [bytes.slice(0, ESCAPE_LENGTH), bytes.slice(ESCAPE_LENGTH)];
  // Not printable ASCII. A model that is refused its choice in a pattern would often go on with an escape.
  const singles = [unitsOf(bytes, 0, 0x1f), unitsOf(bytes, 0x7f, FIRST_ASTRAL - 1)];
  const high = unitsOf(head, HIGH_SURROGATE, LOW_SURROGATE - 1);
  const low = unitsOf(tail || '\\', LOW_SURROGATE, LOW_SURROGATE + 0x3ff);
  const pairs = high && low && ([pairOf(high[0], low[0]), pairOf(high[1], low[1])] as const);
  const isWhole = bytes.length === (high ? 2 : 1) * ESCAPE_LENGTH;
  // No automaton reads a lone surrogate, so `singles` may hold some.
  return { ranges: [...singles, pairs].filter((range) => range !== undefined), missing: isWhole ? 0 : undefined };
}

/** Inside a JSON string. */
export function spellJson(bytes: string): Spelling {
  if (bytes[0] === '\\') return spellEscape(bytes);
  return bytes[0] === '"' || bytes[0]! < ' ' ? NOTHING : spellUtf8(bytes);
}
