// Which tokens to draft, and how many. It does no I/O, and has no clock.

/** What is known of a guess before it is made. */
export interface Outlook {
  /** That it will be right, if the drafts before it are. */
  readonly chance: number;
  /** What making it will take. */
  readonly ms: number;
}

export interface Guess {
  readonly id: number;
  /** That it is right, if the drafts before it are. */
  readonly chance: number;
}

/** Guesses how one answer goes on. `tokens` is the sequence, and `drafts` are this step's so far, from any drafter. */
export interface Drafter {
  /** Called after each step, before any guess. */
  observe(tokens: readonly number[]): void;
  /** Undefined if it has no guess. */
  outlook(tokens: readonly number[], drafts: readonly number[]): Outlook | undefined;
  /** Called only if the outlook is worth it. */
  guess(tokens: readonly number[], drafts: readonly number[]): Guess | undefined;
}

export interface DraftLimits {
  /** Of a step without drafts, through every node and over every link. */
  readonly tripMs: number;
  /** What checking this many drafts adds to that. More may cost less than fewer. */
  readonly checkMs: (drafts: number) => number;
  /** The answers under way. Each waits while a drafter computes, so that time counts once for each. */
  readonly answers: number;
  readonly most: number;
  /** Nothing follows these, so checking one gains nothing. */
  readonly endIds: ReadonlySet<number>;
}

/** The chances are estimates, so a draft must look this much better than none. */
const MARGIN = 1.1;

/** A draft that does not pay by itself is still taken if it does together with a few more. */
const LOOKAHEAD = 4;

/** Takes guesses for as long as they raise the expected number of tokens a second. */
export function chooseDrafts(drafters: readonly Drafter[], tokens: readonly number[], limits: DraftLimits): number[] {
  const { tripMs, checkMs, answers, most, endIds } = limits;
  const drafts: number[] = [];
  /** The tokens that the step is expected to give, by its number of drafts. */
  const expected = [1];
  let allRightChance = 1;
  let guessingMs = 0;

  /** The most tokens that going on can add, less those that the time for it would have given anyway. */
  function gainOf(next: Outlook, later: Outlook): number {
    const count = drafts.length;
    const tokensPerMs = expected[count]! / (tripMs + guessingMs + checkMs(count));
    let best = -Infinity;
    let moreTokens = 0;
    for (let more = 1; more <= Math.min(LOOKAHEAD, most - count); more++) {
      moreTokens += allRightChance * next.chance * later.chance ** (more - 1);
      const moreMs = checkMs(count + more) - checkMs(count) + answers * (next.ms + (more - 1) * later.ms);
      best = Math.max(best, moreTokens - MARGIN * moreMs * tokensPerMs);
    }
    return best;
  }

  function bestGuess(): Guess | undefined {
    const offers = drafters.flatMap((drafter) => {
      const outlook = drafter.outlook(tokens, drafts);
      return outlook ? { drafter, outlook, gain: gainOf(outlook, outlook) } : [];
    });
    for (const { drafter, outlook } of offers.filter(({ gain }) => gain > 0).sort((a, b) => b.gain - a.gain)) {
      const guess = drafter.guess(tokens, drafts);
      guessingMs += answers * outlook.ms;
      // The time to make it is spent, so only the time to check it counts now.
      if (guess && gainOf({ chance: guess.chance, ms: 0 }, outlook) > 0) return guess;
    }
    return undefined;
  }

  while (drafts.length < most) {
    const guess = bestGuess();
    if (!guess || endIds.has(guess.id)) break;
    drafts.push(guess.id);
    allRightChance *= guess.chance;
    expected.push(expected.at(-1)! + allRightChance);
  }
  // The last drafts may have been taken for the sake of others that did not come.
  const speeds = expected.map((count, length) => count / (tripMs + guessingMs + checkMs(length)));
  return drafts.slice(0, speeds.indexOf(Math.max(...speeds)));
}
