import { invalid } from '../../errors.js';

export const MAX_STOPS = 64;
export const MAX_STOP_CHARACTERS = 1024;

export const isStop = (stop: unknown): stop is string =>
  typeof stop === 'string' && stop.length <= MAX_STOP_CHARACTERS && !/\p{Surrogate}/u.test(stop);

/** Returns the stop strings that can match. */
export function checkStops(stops: readonly string[] = []): string[] {
  if (Array.isArray(stops) && stops.length <= MAX_STOPS && stops.every(isStop)) return stops.filter(Boolean);
  throw invalid('stop', `a list of up to ${MAX_STOPS} strings of up to ${MAX_STOP_CHARACTERS} whole characters`, stops);
}

/** Where a code unit is in the answer's text, and whether it is the first or the last of a special token's name. */
interface Place {
  readonly position: number;
  readonly opens?: boolean;
  readonly closes?: boolean;
}

/** A name is not shown, so a part of one completes no stop string, but for one that begins as the name does: `<|`. */
function takesName(match: readonly Place[]): boolean {
  const first = match.findIndex(({ opens }) => opens);
  return first === 0 || (first > 0 && match.findLastIndex(({ closes }) => closes) >= first);
}

/** Looks for stop strings in a run of characters, each of which has a position in the answer's text. */
class Matcher {
  readonly #stops: readonly string[];
  readonly #counts: (match: readonly Place[]) => boolean;
  /** The stop string that `push` found last. */
  found: string | undefined;
  /** The longest end of the run that could still become a stop string, and the place of each of its code units. */
  #tail = '';
  #places: Place[] = [];

  /** `stops` are sorted, the longest first. */
  constructor(stops: readonly string[], counts: (match: readonly Place[]) => boolean = () => true) {
    this.#stops = stops;
    this.#counts = counts;
  }

  /** No stop string that is yet to be found starts before this. */
  get clearUntil(): number {
    return this.#places[0]?.position ?? Infinity;
  }

  /** Returns where the stop string that this character ends begins, or Infinity. */
  push(character: string, place: Place): number {
    const run = this.#tail + character;
    while (this.#places.length < run.length) this.#places.push(place);
    const found = this.#stops.find((stop) => run.endsWith(stop) && this.#counts(this.#places.slice(-stop.length)));
    this.found = found;
    if (found) return this.#places.at(-found.length)!.position;
    this.#tail = run;
    while (!this.#stops.some((stop) => stop.startsWith(this.#tail))) this.#tail = this.#tail.slice(1);
    this.#places.splice(0, run.length - this.#tail.length);
    return Infinity;
  }
}

/**
 * Cuts a text before its first stop string. It goes by characters, so how the text was split changes nothing:
 * the stop string that ends first wins, and of those that end together, the longest.
 * Special tokens are not shown, so a stop string is looked for both with their names and without.
 */
export class StopScanner {
  stopped = false;
  /** The one that stopped it. */
  stopString: string | undefined;
  /** The text at the end that could still be part of a stop string. */
  held = '';
  readonly #matchers: { shown: Matcher; named: Matcher } | undefined;
  /** Of the text before `held`. */
  #released = 0;

  /** None may be empty, or hold half of a character. */
  constructor(stops: readonly string[]) {
    const sorted = stops.toSorted((a, b) => b.length - a.length);
    if (stops.length > 0) this.#matchers = { shown: new Matcher(sorted), named: new Matcher(sorted, takesName) };
  }

  /** Takes a token's text, or a special token's name. Returns the text that is now known to come before any stop string. */
  push(text: string, name = ''): string {
    if (!this.#matchers) return text;
    if (this.stopped) return '';
    const { shown, named } = this.#matchers;
    const characters = Array.from(text + name);
    for (const [i, character] of characters.entries()) {
      const position = this.#released + this.held.length;
      const place = name ? { position, opens: i === 0, closes: i === characters.length - 1 } : { position };
      const namedStart = named.push(character, place);
      const start = Math.min(namedStart, name ? Infinity : shown.push(character, place));
      if (start < Infinity) {
        const last = this.#release(start);
        this.stopped = true;
        this.stopString = (start === namedStart ? named : shown).found;
        this.held = '';
        return last;
      }
      if (!name) this.held += character;
    }
    return this.#release(Math.min(shown.clearUntil, named.clearUntil));
  }

  /** At the end of the text: the near miss that was held back. */
  flush(): string {
    return this.#release(Infinity);
  }

  #release(until: number): string {
    const clear = this.held.slice(0, until - this.#released);
    this.held = this.held.slice(clear.length);
    this.#released += clear.length;
    return clear;
  }
}
