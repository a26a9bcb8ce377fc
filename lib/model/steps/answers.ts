import { SepalError } from '../../errors.js';
import type { TokenBytes } from '../grammar/match/constraint.js';
import type { Sampler } from '../head/sampler.js';
import { Answer } from './answer.js';
import type { TokenCost } from './costs.js';
import { ModelDrafter } from './draft-model/drafter.js';
import type { DraftModel } from './draft-model/model.js';
import { DraftRecord } from './draft-model/record.js';
import type { Drafter } from './drafts.js';
import { LookupDrafter } from './lookup.js';
import type { Choice, Step, StepsLife } from './step.js';

const nowMs = (): number => performance.now();

/** The sessions whose blocks end with the model's last, by their numbers: each one's tokens, and its latest answer. */
export class Answers {
  readonly #sessions = new Map<number, { readonly tokens: number[]; answer?: Answer }>();
  readonly #vocabSize: number;
  readonly #cost: TokenCost;
  readonly #draftModel: DraftModel | undefined;
  readonly #tokenBytes: () => TokenBytes;
  readonly #grammarPositions: Int32Array;
  readonly #record = new DraftRecord();
  #stepCount = 0;

  constructor(
    vocabSize: number,
    cost: TokenCost,
    draftModel: DraftModel | undefined,
    { tokenBytes: bytes, grammarPositions }: StepsLife['steps'],
  ) {
    this.#vocabSize = vocabSize;
    this.#cost = cost;
    this.#grammarPositions = grammarPositions;
    this.#draftModel = draftModel;
    this.#tokenBytes = (): TokenBytes => {
      if (typeof bytes === 'object') return bytes;
      throw new SepalError('UNSUPPORTED_MODEL', `This node cannot enforce a grammar: ${bytes}`);
    };
  }

  /** Takes a step that has been through every block. Within a prompt there is nothing to choose. */
  choose(number: number, step: Step, logits: readonly Float32Array[], untilLength: number): Choice | undefined {
    const session = this.#sessions.get(number) ?? { tokens: [] };
    const { tokens } = session;
    this.#sessions.set(number, session);
    tokens.splice(step.position, Infinity, ...step.tokens);
    if (step.sampled === 0) return undefined;
    if (step.answer) {
      const draftersFor = (sampler: Sampler): Drafter[] => this.#draftersFor(number, sampler);
      const stepCount = (): number => this.#stepCount;
      const host = { cost: this.#cost, nowMs, stepCount, tokenBytes: this.#tokenBytes, draftersFor };
      session.answer = new Answer(step.answer, tokens, host);
    }
    if (!session.answer) {
      throw new SepalError('BAD_MESSAGE', "A step needs logits before its answer's settings have come");
    }
    this.#stepCount++;
    return session.answer.choose(tokens, step, logits, untilLength);
  }

  /** For a session that begins as a copy of another's first `length` tokens. */
  copy(from: number, to: number, length: number): void {
    const original = this.#sessions.get(from);
    if (original) this.#sessions.set(to, { tokens: original.tokens.slice(0, length) });
  }

  /** After each batch, with what the large model took. The draft model lets go of what the blocks no longer hold. */
  afterBatch(ms: number, isHeld: (number: number) => boolean): void {
    this.#record.rested(ms);
    this.#updateGauge();
    for (const number of this.#draftModel?.sessions ?? []) if (!isHeld(number)) this.#draftModel!.release(number);
  }

  release(number: number): void {
    this.#sessions.delete(number);
    this.#draftModel?.release(number);
    this.#updateGauge();
  }

  #updateGauge(): void {
    let positions = 0;
    for (const { answer } of this.#sessions.values()) positions += answer?.grammarPositions ?? 0;
    Atomics.store(this.#grammarPositions, 0, positions);
  }

  #draftersFor(number: number, sampler: Sampler): Drafter[] {
    const model = this.#draftModel;
    if (!model) return [new LookupDrafter()];
    const drafting = { model, record: this.#record, vocabSize: this.#vocabSize, nowMs };
    return [new LookupDrafter(), new ModelDrafter(drafting, number, sampler)];
  }
}
