import { invalid, SepalError } from '../../errors.js';
import type { PredictTask, ProcessorSession } from '../../compute/types.js';
import type { LifeHandles, Part } from '../engine/context.js';
import { checkInteger } from '../options.js';
import { kvBytes } from '../sizes.js';
import { cannotRewind, isFinite, type Outcome, runBatch } from './batch.js';
import { KvCache, Sequence, type Step } from './cache.js';
import { Grants } from './grants.js';
import { type BlocksInput, checkInput, type CopyInput, type LoadedBlocks, SLICE_TOKENS } from './input.js';

interface Session {
  readonly start: number;
  readonly end: number;
  readonly grant: number | undefined;
  sequences: Sequence[];
  /** Of each sequence, as the caller counts. The cache has more after a cancelled task, and less after a NaN. */
  length: number;
  /** The task that began last. */
  current?: Progress;
}

/** How far a task has come. Its input's `hidden` is output up to `done`, and input from there on. */
interface Progress {
  readonly session: Session;
  readonly position: number;
  /** Of all its sequences together. */
  readonly tokens: number;
  done: number;
}

export type BlocksTask = Pick<
  PredictTask<Progress>,
  'session' | 'cancelled' | 'sliceCost' | 'state' | 'suspend' | 'fail'
>;

/** A step, and where its rows are in its task's `hidden`. */
type Slice = Step & { readonly first: number };

/**
 * These cannot share a context among sequences: libllama stores one's state in another's place, masks Chameleon's
 * image tokens only for the first, drops MiniMax-M3's sparse attention, and gives each of DeepSeek-V4's a whole cache.
 * They run only whole, so a session has one sequence.
 */
export const SOLITARY = new Set(['arwkv7', 'chameleon', 'deepseek4', 'minimax-m3', 'plamo2', 'rwkv6qwen2']);

/** The sessions on one processor. Nothing reaches libllama that has not been checked here. */
export class BlockSessions implements Disposable {
  readonly cache: KvCache;
  readonly #model: LoadedBlocks;
  readonly #part: Part;
  readonly #sessions = new Map<number, Session>();
  readonly #grants: Grants | undefined;
  #seenRevocations = 0n;

  constructor(handles: LifeHandles, model: LoadedBlocks) {
    const { config, weights, budgetBytes: bytes } = model;
    const { blocks } = handles.part;
    this.#model = model;
    this.#part = handles.part;
    this.#grants = model.grants && new Grants(model.grants);
    const budget = { bytes, cellBytes: blocks * kvBytes(config, weights), stateBytes: blocks * config.stateBytes };
    this.cache = new KvCache(handles, { ...budget, isSolitary: SOLITARY.has(config.architecture) });
  }

  /** Runs one slice of each task. */
  predict(inputs: readonly BlocksInput[], tasks: readonly BlocksTask[]): (Float32Array | undefined)[] {
    this.#dropRevoked();
    const slices = tasks.map((task, i) => {
      try {
        return task.cancelled ? void 0 : this.#nextSlices(task, inputs[i]!);
      } catch (error) {
        return void task.fail(error);
      }
    });
    const isRunnable = (slice: Slice, { session, position, tokens }: Progress): boolean =>
      slice.sequence.length === position + (slice.first % (tokens / session.sequences.length)) &&
      isFinite(slice.hidden);
    // After a NaN, a sequence is not computed again until it is rewound to before it.
    const runnable = slices.flatMap((own = [], i) => own.filter((slice) => isRunnable(slice, tasks[i]!.state!)));
    const outcomes = runBatch(this.cache, this.#part, runnable);
    return tasks.map((task, i) => slices[i] && this.#advance(task, inputs[i]!, slices[i], outcomes));
  }

  /** Begins a session as a copy, whose tokens its grant must cover. Returns the original's number, unless that fails. */
  copy(number: number, { originalGrant, length, start, end, grant }: CopyInput): number | undefined {
    this.#dropRevoked();
    const found = [...this.#sessions].find(([, each]) => each.grant === originalGrant);
    if (!found || this.#grants!.bytesOf(grant) === undefined) return undefined;
    const [originalNumber, original] = found;
    if (original.start !== start || original.end !== end || original.length < length) return undefined;
    const sequence = this.cache.copyStart(original.sequences[0]!, length);
    if (!sequence) return undefined;
    this.#sessions.set(number, { start, end, grant, sequences: [sequence], length });
    return originalNumber;
  }

  /** False once it is released, or its grant has been found revoked. */
  has(number: number): boolean {
    return this.#sessions.has(number);
  }

  release({ number }: ProcessorSession): void {
    this.#drop(number);
    this.cache.shrink();
  }

  [Symbol.dispose](): void {
    this.cache[Symbol.dispose]();
  }

  #drop(number: number): void {
    for (const sequence of this.#sessions.get(number)?.sequences ?? []) this.cache.remove(sequence);
    this.#sessions.delete(number);
  }

  /** A revoked grant's bytes may already belong to a task of this batch, so its cache cannot wait for `release`. */
  #dropRevoked(): void {
    const revocations = this.#grants?.revocations ?? 0n;
    if (revocations === this.#seenRevocations) return;
    this.#seenRevocations = revocations;
    for (const [number, { grant }] of this.#sessions) {
      if (grant !== undefined && this.#grants!.bytesOf(grant) === undefined) this.#drop(number);
    }
  }

  #reservedBytes(session: ProcessorSession, input: BlocksInput): number {
    if (!this.#grants || input.grant === undefined) return session.reservedBytes;
    const bytes = this.#grants.bytesOf(input.grant);
    if (bytes === undefined) throw new SepalError('BUDGET_FULL', "This session's room in the KV cache was taken back");
    return bytes;
  }

  /** `hidden` holds one sequence's tokens after another. */
  #nextSlices(task: BlocksTask, input: BlocksInput): Slice[] {
    // Before each slice, because a grant can be revoked in the middle of a task.
    const reservedBytes = this.#reservedBytes(task.session, input);
    const progress = (task.state ??= this.#begin(task.session, input, reservedBytes));
    const { session, tokens, done } = progress;
    if (session.current !== progress) {
      throw new SepalError('INVALID_ARGUMENT', 'Another task of this session ran before this one had finished');
    }
    const { hiddenSize } = this.#part;
    const each = tokens / session.sequences.length;
    const last = done + Math.min(tokens - done, Math.max(1, Math.ceil(task.sliceCost)), SLICE_TOKENS);
    const [start, end] = [session.start - this.#model.start, session.end - this.#model.start];
    const slices: Slice[] = [];
    for (let first = done, next; first < last; first = next) {
      const index = Math.floor(first / each);
      next = Math.min(last, (index + 1) * each);
      const hidden = input.hidden.subarray(first * hiddenSize, next * hiddenSize);
      slices.push({ sequence: session.sequences[index]!, hidden, start, end, first, logitRows: input.logitRows });
    }
    return slices;
  }

  #advance(
    task: BlocksTask,
    input: BlocksInput,
    slices: Slice[],
    outcomes: Map<Step, Outcome>,
  ): Float32Array | undefined {
    const progress = task.state!;
    const { kind, hiddenSize, vocabSize } = this.#part;
    let output = input.hidden;
    for (const slice of slices) {
      const outcome = outcomes.get(slice);
      if (outcome instanceof SepalError) return void task.fail(outcome);
      if (kind === 'whole') output = outcome ?? new Float32Array(vocabSize * (slice.logitRows ?? 1)).fill(NaN);
      else if (outcome) slice.hidden.set(outcome);
      else slice.hidden.fill(NaN);
      progress.done += slice.hidden.length / hiddenSize;
    }
    if (progress.done < progress.tokens) return void task.suspend(progress.tokens - progress.done);
    progress.session.length = progress.position + progress.tokens / progress.session.sequences.length;
    return output;
  }

  #begin({ number }: ProcessorSession, input: BlocksInput, reservedBytes: number): Progress {
    const { config, weights } = this.#model;
    const tokens = checkInput(input, this.#model);
    const { position, start, end, sequences: count = 1, parents } = input;
    const session = this.#sessions.get(number) ?? {
      start,
      end,
      grant: this.#grants && input.grant,
      sequences: Array.from({ length: count }, () => new Sequence()),
      length: 0,
    };
    const { sequences } = session;
    if (session.start !== start || session.end !== end) {
      throw invalid('start:end', `this session's blocks, ${session.start}:${session.end}`, `${start}:${end}`);
    }
    if (sequences.length !== count) throw invalid('sequences', `this session's ${sequences.length}`, count);
    checkInteger('position', position, 0, session.length);

    const length = position + tokens / count;
    if (length > config.contextTokens) {
      const message = `This step ends at token ${length}, but the model's context is ${config.contextTokens} tokens`;
      throw new SepalError('CONTEXT_EXCEEDED', message);
    }
    const shareBytes = reservedBytes / ((end - start) * count) - config.stateBytes;
    const reserved = Math.max(0, Math.floor(shareBytes / kvBytes(config, weights)));
    if (length > reserved) {
      throw new SepalError(
        'BUDGET_EXCEEDED',
        `This step ends at token ${length}, but its session has reserved ${reserved}`,
      );
    }
    this.#sessions.set(number, session);
    if (!sequences.every((sequence) => this.cache.rewind(sequence, position))) throw cannotRewind(position);
    // Until the task has finished, so that one that is cancelled leaves the session here.
    session.length = position;
    this.cache.admit(sequences, tokens);
    if (parents) session.sequences = this.#branch(sequences, parents);
    return (session.current = { session, position, tokens, done: 0 });
  }

  /** A parent's first child takes its place in the cache, and the others copy it into one that is left. */
  #branch(sequences: readonly Sequence[], parents: readonly number[]): Sequence[] {
    const unclaimed = new Set(parents);
    const left = sequences.filter((_, i) => !unclaimed.has(i));
    return parents.map((parent) => {
      if (unclaimed.delete(parent)) return sequences[parent]!;
      const child = left.pop()!;
      this.cache.copy(sequences[parent]!, child);
      return child;
    });
  }
}
