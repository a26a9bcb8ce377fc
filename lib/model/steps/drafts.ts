// How many tokens to draft. It does no I/O, and has no clock.

export interface Draft {
  readonly id: number;
  /** That it is right, if the drafts before it are. */
  readonly chance: number;
}

/** Guesses how one answer goes on. */
export interface Drafter {
  /** Called with the whole sequence after each step. */
  observe(tokens: readonly number[]): void;
  /** The next tokens, for as long as the caller asks. */
  guess(tokens: readonly number[]): Iterable<Draft>;
}

export interface DraftCosts {
  /** Of a step without drafts, through every node and over every link. */
  readonly tripMs: number;
  /** What each draft adds to that. */
  readonly tokenMs: number;
}

/** The chances are estimates, so a draft must look this much better than none. */
const MARGIN = 1.15;

/** Takes guesses for as long as each raises the expected number of tokens a second. */
export function chooseDrafts(guesses: Iterable<Draft>, { tripMs, tokenMs }: DraftCosts, most: number): number[] {
  const ids: number[] = [];
  if (most < 1) return ids;
  let [expected, allRight] = [1, 1];
  for (const { id, chance } of guesses) {
    allRight *= chance;
    if (allRight * (tripMs + ids.length * tokenMs) <= MARGIN * expected * tokenMs) break;
    expected += allRight;
    if (ids.push(id) === most) break;
  }
  return ids;
}

const SMOOTHING = 0.2;

/** An average of recent times. One long pause, as for a slow reader, moves it only a little. */
export const smooth = (average: number | undefined, ms: number): number =>
  average === undefined ? ms : average + SMOOTHING * (Math.min(ms, 2 * average) - average);

/** Until it is measured: what a second token costs, as a share of the first. */
const FIRST_SHARE = 0.3;
const FORGETTING = 0.05;
const MIN_SHARE = 0.01;

/** What one more token in a batch costs one node. */
export class TokenCost {
  /** Of a batch of one token. */
  #singleMs: number | undefined;
  #share = FIRST_SHARE;

  get ms(): number {
    return this.#share * (this.#singleMs ?? 0);
  }

  record(tokens: number, ms: number): void {
    if (tokens === 1 || this.#singleMs === undefined) {
      this.#singleMs = smooth(this.#singleMs, ms / (1 + this.#share * (tokens - 1)));
      // A share that noise has made too high would end all drafts, and so never be measured again.
      if (this.#share > FIRST_SHARE) this.#share -= FORGETTING * (this.#share - FIRST_SHARE);
      return;
    }
    const share = (ms / this.#singleMs - 1) / (tokens - 1);
    this.#share = smooth(this.#share, Math.min(1, Math.max(MIN_SHARE, share)));
  }
}
