import { Fifo } from '../../fifo.js';
import type { TokenLogprob } from '../../model/logprobs.js';
import type { ScoringOf, StepReport } from './route.js';
import type { SteeringOptions } from './settings.js';

/** Collects one answer's logprobs, over all of its routes. */
export class Logprobs {
  /** Of the tokens that the reader has taken. */
  readonly ofAnswer: TokenLogprob[] = [];
  /** Of the prompt's tokens after the first. */
  readonly ofPrompt: TokenLogprob[] = [];
  /** Set before the first route opens. */
  promptIds: readonly number[] = [];
  readonly #unread = new Fifo<TokenLogprob>();
  readonly #options: SteeringOptions;

  constructor(options: SteeringOptions) {
    this.#options = options;
  }

  /** For a new route. Every route reads the prompt in the same slices, so each slice is scored once. */
  unscored(): ScoringOf {
    const alternatives = this.#options.promptLogprobs;
    const scored = this.ofPrompt.length;
    return (start, end) => {
      if (alternatives === undefined || start < scored) return undefined;
      const ids = this.promptIds.slice(start + 1, end + 1);
      return ids.length > 0 ? { ids, alternatives } : undefined;
    };
  }

  /** Throws, and takes nothing, unless the step has what was asked for. */
  receive({ ids, logprobs = [], scores = [] }: StepReport): void {
    const asked = this.#options;
    const scored = this.ofPrompt.length;
    const lacksScores = asked.promptLogprobs !== undefined && scored + scores.length < this.promptIds.length - 1;
    if (
      logprobs.length !== (asked.logprobs === undefined ? 0 : ids.length) ||
      logprobs.some(({ id }, i) => id !== ids[i]) ||
      scores.some(({ id }, i) => id !== this.promptIds[scored + 1 + i]) ||
      (ids.length > 0 && lacksScores)
    ) {
      throw new Error('its logprobs do not fit the step');
    }
    this.ofPrompt.push(...scores);
    for (const each of logprobs) this.#unread.push(each);
  }

  /** The reader has taken a token. */
  take(): void {
    if (this.#unread.size > 0) this.ofAnswer.push(this.#unread.shift()!);
  }
}
