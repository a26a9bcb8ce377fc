import { Sampler } from '../head/sampler.js';
import { chooseDrafts, type Drafter, smooth } from './drafts.js';
import { type AnswerSettings, type Choice, MAX_DRAFTS, type Step } from './step.js';

/** One answer on the node that has the head: it chooses the tokens, checks the drafts, and makes the next step. */
export class Answer {
  readonly #sampler: Sampler;
  readonly #endIds: ReadonlySet<number>;
  readonly #drafter: Drafter | undefined;
  #tripMs: number | undefined;
  #lastStepAtMs: number | undefined;

  /** `tokens` is the sequence so far. After a failover it has generated tokens too. */
  constructor(settings: AnswerSettings, tokens: readonly number[], drafter: Drafter | undefined) {
    const { sampling, promptTokens, suppressedIds, endIds } = settings;
    this.#sampler = new Sampler(sampling, tokens.slice(0, promptTokens), suppressedIds);
    for (const id of tokens.slice(promptTokens)) this.#sampler.accept(id);
    this.#endIds = new Set(endIds);
    this.#drafter = drafter;
  }

  /**
   * `tokens` ends with the step's, and is left ending with those that were chosen. `logits` has a row for the token
   * before each draft, and one for the last. A draft is kept only if it is what the sampler chooses there.
   */
  choose(tokens: number[], step: Step, logits: readonly Float32Array[], untilLength: number, nowMs: number): Choice {
    const drafts = tokens.splice(tokens.length - (step.sampled - 1));
    const ids: number[] = [];
    for (const row of logits) {
      const id = this.#sampler.choose(row);
      tokens.push(id);
      if (ids.push(id) && this.#endIds.has(id)) return { ids, drafted: drafts.length, next: undefined };
      if (id !== drafts[ids.length - 1]) break;
    }
    const next = [tokens.at(-1)!, ...this.#draft(tokens, step, untilLength, nowMs)];
    const position = tokens.length - 1;
    return { ids, drafted: drafts.length, next: { position, tokens: next, sampled: next.length, tokenMs: 0 } };
  }

  #draft(tokens: readonly number[], { tokenMs, sampled }: Step, untilLength: number, nowMs: number): number[] {
    if (!this.#drafter || tokenMs === null) return [];
    this.#drafter.observe(tokens);
    if (this.#lastStepAtMs !== undefined) {
      this.#tripMs = smooth(this.#tripMs, Math.max(tokenMs, nowMs - this.#lastStepAtMs - (sampled - 1) * tokenMs));
    }
    this.#lastStepAtMs = nowMs;
    if (this.#tripMs === undefined) return [];
    const most = Math.min(MAX_DRAFTS, untilLength - tokens.length - 1);
    return chooseDrafts(this.#drafter.guess(tokens), { tripMs: this.#tripMs, tokenMs }, most);
  }
}
