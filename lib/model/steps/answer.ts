import type { TokenBytes } from '../grammar/match/constraint.js';
import { Sampler } from '../head/sampler.js';
import type { TokenLogprob } from '../logprobs.js';
import { smooth, type TokenCost } from './costs.js';
import { chooseDrafts, type Drafter } from './drafts.js';
import { type AnswerSettings, type Choice, MAX_DRAFTS, type Step } from './step.js';

/** What an answer needs of its node. */
export interface AnswerHost {
  readonly cost: Pick<TokenCost, 'weightOf'>;
  nowMs(): number;
  /** How many steps of all answers the node has chosen tokens for. */
  stepCount(): number;
  readonly tokenBytes: () => TokenBytes;
  /** For a new answer. The sampler is only for guessing. */
  draftersFor(sampler: Sampler): Drafter[];
}

/** One answer on the node that has the head: it chooses the tokens, checks the drafts, and makes the next step. */
export class Answer {
  readonly #host: AnswerHost;
  readonly #sampler: Sampler;
  readonly #endIds: ReadonlySet<number>;
  readonly #drafters: readonly Drafter[];
  #tripMs: number | undefined;
  /** Of the step before: when its tokens were chosen, and what drafting then took. */
  #last: { atMs: number; stepCount: number; draftingMs: number } | undefined;

  /** `tokens` is the sequence so far. After a failover it has generated tokens too. */
  constructor(settings: AnswerSettings, tokens: readonly number[], host: AnswerHost) {
    const { endIds, drafts } = settings;
    this.#host = host;
    this.#sampler = Sampler.resume(settings, tokens, host.tokenBytes);
    this.#endIds = new Set(endIds);
    this.#drafters = drafts ? host.draftersFor(this.#sampler) : [];
  }

  get grammarPositions(): number {
    return this.#sampler.grammarPositions;
  }

  /**
   * `tokens` ends with the step's, and is left ending with those that were chosen. `logits` has a row for the token
   * before each draft, and one for the last. A draft is kept only if it is what the sampler chooses there.
   */
  choose(tokens: number[], step: Step, logits: readonly Float32Array[], untilLength: number): Choice {
    const drafted = step.sampled - 1;
    const drafts = tokens.splice(tokens.length - drafted);
    const ids: number[] = [];
    const logprobs: TokenLogprob[] = [];
    for (const [index, row] of logits.entries()) {
      const id = this.#sampler.choose(row, logprobs);
      tokens.push(id);
      ids.push(id);
      if (this.#endIds.has(id)) return { ids, drafted, logprobs, next: undefined };
      if (id !== drafts[index]) break;
    }
    const following = [tokens.at(-1)!, ...this.#draft(tokens, step, untilLength)];
    const next = { position: tokens.length - 1, tokens: following, sampled: following.length, tokenMs: 0 };
    return { ids, drafted, logprobs, next };
  }

  #draft(tokens: readonly number[], { tokenMs, sampled }: Step, untilLength: number): number[] {
    if (this.#drafters.length === 0 || tokenMs === null) return [];
    for (const drafter of this.#drafters) drafter.observe(tokens);
    const last = this.#last;
    const now = (this.#last = { atMs: this.#host.nowMs(), stepCount: this.#host.stepCount(), draftingMs: 0 });
    // It takes two steps to measure a trip.
    if (!last) return [];

    // Every answer under way has had a step since, and is taken to have drafted as this one did.
    const answers = Math.max(1, now.stepCount - last.stepCount);
    // The other nodes are taken to favour the same sizes as this one. Among other answers, a batch's size is unknown.
    const checkMs = (drafts: number): number => tokenMs * (answers === 1 ? this.#host.cost.weightOf(drafts) : drafts);
    const draftsMs = checkMs(sampled - 1) + answers * last.draftingMs;
    const tripMs = (this.#tripMs = smooth(this.#tripMs, Math.max(tokenMs, now.atMs - last.atMs - draftsMs)));
    const most = Math.min(MAX_DRAFTS, untilLength - tokens.length - 1);
    const drafts = chooseDrafts(this.#drafters, tokens, { tripMs, checkMs, answers, most, endIds: this.#endIds });
    now.draftingMs = this.#host.nowMs() - now.atMs;
    return drafts;
  }
}
