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
  /** What each draft adds to that. */
  readonly tokenMs: number;
  /** The answers under way. Each waits while a drafter computes, so that time counts once for each. */
  readonly answers: number;
  readonly most: number;
  /** Nothing follows these, so checking one gains nothing. */
  readonly endIds: ReadonlySet<number>;
}

/** The chances are estimates, so a draft must look this much better than none. */
const MARGIN = 1.1;

/** Takes guesses for as long as each raises the expected number of tokens a second. */
export function chooseDrafts(drafters: readonly Drafter[], tokens: readonly number[], limits: DraftLimits): number[] {
  const { tripMs, tokenMs, answers, most, endIds } = limits;
  const drafts: number[] = [];
  // Of the step with the drafts so far.
  let expectedTokens = 1;
  let stepMs = tripMs;
  let allRightChance = 1;

  /** The tokens that one more draft adds, less those that the time for it would have given anyway. */
  const gainOf = ({ chance, ms }: Outlook): number =>
    allRightChance * chance - (MARGIN * (tokenMs + ms * answers) * expectedTokens) / stepMs;

  function bestGuess(): Guess | undefined {
    const offers = drafters.flatMap((drafter) => {
      const outlook = drafter.outlook(tokens, drafts);
      return outlook ? { drafter, ms: outlook.ms, gain: gainOf(outlook) } : [];
    });
    for (const { drafter, ms } of offers.filter(({ gain }) => gain > 0).sort((a, b) => b.gain - a.gain)) {
      const guess = drafter.guess(tokens, drafts);
      stepMs += ms * answers;
      // The time to make it is spent, so only the time to check it counts now.
      if (guess && gainOf({ chance: guess.chance, ms: 0 }) > 0) return guess;
    }
    return undefined;
  }

  while (drafts.length < most) {
    const guess = bestGuess();
    if (!guess || endIds.has(guess.id)) break;
    drafts.push(guess.id);
    allRightChance *= guess.chance;
    expectedTokens += allRightChance;
    stepMs += tokenMs;
  }
  return drafts;
}
