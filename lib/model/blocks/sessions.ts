import { invalid, SepalError } from '../../errors.js';
import type { PredictTask, ProcessorSession } from '../../scheduler/types.js';
import { type EngineHandles, Runner } from '../native/runner.js';
import { checkInteger } from '../options.js';
import { kvBytes, MAX_SEQUENCES } from '../sizes.js';
import { Sequences } from './batch.js';
import { Forward, type Slice } from './graph.js';
import type { BlocksInput } from './index.js';
import { type LoadedBlocks, MAX_BATCH_SIZE, SLICE_TOKENS } from './layout.js';

/** How far a task has come. Its input's `hidden` is output up to `done`, and input from there on. */
interface Progress {
  readonly cache: Sequences;
  readonly position: number;
  /** Of all its sequences together. */
  readonly tokens: number;
  done: number;
}

export type BlocksTask = PredictTask<Progress>;

/** The sessions on one processor. Nothing reaches ggml that has not been checked here. */
export class BlockSessions {
  readonly #runner: Runner;
  readonly #model: LoadedBlocks;
  readonly #forward: Forward;
  readonly #caches = new Map<number, Sequences>();

  constructor(handles: EngineHandles, model: LoadedBlocks) {
    this.#runner = new Runner(handles);
    this.#model = model;
    this.#forward = new Forward(this.#runner, model);
  }

  /** Runs one slice of each task. */
  predict(inputs: readonly BlocksInput[], tasks: readonly BlocksTask[]): (Float32Array | undefined)[] {
    const slices = tasks.map((task, i) => {
      try {
        return task.cancelled ? this.discard(task) : this.#nextSlice(task, inputs[i]!);
      } catch (error) {
        return task.fail(error);
      }
    });
    const ready = slices.flatMap((own) => own ?? []);
    for (let i = 0; i < ready.length; i += MAX_BATCH_SIZE) {
      this.#forward.run(ready.slice(i, i + MAX_BATCH_SIZE));
    }
    return tasks.map((task, i) => {
      if (!slices[i]) return undefined;
      for (const { tokens } of slices[i]) task.state!.done += tokens;
      const left = task.state!.tokens - task.state!.done;
      return left > 0 ? void task.suspend(left) : inputs[i]!.hidden;
    });
  }

  /** Takes back the slices of a task that will not finish. */
  discard({ state }: BlocksTask): void {
    state?.cache.rewind(state.position);
  }

  release({ number }: ProcessorSession): void {
    this.#caches.get(number)?.free();
    this.#caches.delete(number);
  }

  #nextSlice(task: BlocksTask, input: BlocksInput): Slice[] {
    const { cache, position, tokens, done } = (task.state ??= this.#begin(task.session, input));
    if (cache.totalTokens !== cache.count * position + done) {
      throw new SepalError('INVALID_ARGUMENT', 'Another task of this session ran before this one had finished');
    }
    const count = Math.min(tokens - done, Math.max(1, Math.ceil(task.sliceCost)), SLICE_TOKENS);
    return cache.slices(input.hidden, done, count);
  }

  #begin(session: ProcessorSession, input: BlocksInput): Progress {
    const { config, weights, start: first, blocks } = this.#model;
    const { hidden, position, start, end, sequences = 1, parents } = Object(input) as BlocksInput;
    checkInteger('sequences', sequences, 1, MAX_SEQUENCES);
    // Shared memory is not cloned, and the output would be written over the caller's.
    const tokens =
      hidden instanceof Float32Array && hidden.buffer instanceof ArrayBuffer ? hidden.length / config.hiddenSize : 0;
    if (!Number.isInteger(tokens / sequences) || tokens === 0) {
      throw invalid(
        'hidden',
        `an unshared Float32Array of one or more rows of ${config.hiddenSize} for each sequence`,
        hidden,
      );
    }
    checkInteger('start', start, first, first + blocks.length - 1);
    checkInteger('end', end, start + 1, first + blocks.length);
    const cache = this.#caches.get(session.number) ?? new Sequences(this.#runner, this.#model, start, end, sequences);
    if (cache.start !== start || cache.end !== end) {
      throw invalid('start:end', `this session's blocks, ${cache.start}:${cache.end}`, `${start}:${end}`);
    }
    if (cache.count !== sequences) throw invalid('sequences', `this session's ${cache.count}`, sequences);
    if (parents !== undefined) cache.checkParents(parents);
    checkInteger('position', position, 0, cache.length);

    const length = position + tokens / sequences;
    if (length > config.contextTokens) {
      const message = `This step ends at token ${length}, but the model's context is ${config.contextTokens} tokens`;
      throw new SepalError('CONTEXT_EXCEEDED', message);
    }
    const reserved = Math.floor(session.reservedBytes / (kvBytes(config, weights) * (end - start) * sequences));
    if (length > reserved) {
      throw new SepalError(
        'BUDGET_EXCEEDED',
        `This step ends at token ${length}, but its session has reserved ${reserved}`,
      );
    }
    this.#caches.set(session.number, cache);
    cache.ensure(length, Math.min(reserved, config.contextTokens));
    cache.rewind(position);
    if (parents) cache.branch(parents);
    return { cache, position, tokens, done: 0 };
  }
}
