import { noop } from '../../async.js';
import type { PredictTask, ProcessorSession } from '../../compute/types.js';
import { SepalError } from '../../errors.js';
import { sum } from '../../sum.js';
import { type BlocksInput, type LoadedBlocks, SLICE_TOKENS } from '../blocks/input.js';
import type { BlockSessions, BlocksTask } from '../blocks/sessions.js';
import { Embeddings, OutputHead } from '../head/layers.js';
import { MAX_BATCH_ROWS } from '../head/protocol.js';
import { Answer } from './answer.js';
import { TokenCost } from './drafts.js';
import { LookupDrafter } from './lookup.js';
import type { Step, StepInput, StepOutput, StepsLife } from './step.js';

/** A session whose blocks end with the model's last. */
interface Ending {
  readonly tokens: number[];
  answer?: Answer;
}

/** A step in the batch that is running. */
interface Running {
  readonly index: number;
  readonly input: StepInput;
  /** A whole model's task goes from step to step, and keeps the next as its state. */
  readonly task: PredictTask<Step>;
  readonly step: Step;
}

const isStepInput = (input: unknown): input is StepInput => Object.hasOwn(Object(input) as object, 'step');

/** Runs steps of token ids: it embeds before the model's first block, and samples after its last. */
export class StepSessions implements Disposable {
  readonly #blocks: BlockSessions;
  readonly #model: LoadedBlocks;
  readonly #embeddings: Embeddings | undefined;
  readonly #head: OutputHead | undefined;
  readonly #endings = new Map<number, Ending>();
  readonly #cost = new TokenCost();

  constructor(blocks: BlockSessions, model: LoadedBlocks, { embeddings, head }: StepsLife['steps']) {
    this.#blocks = blocks;
    this.#model = model;
    this.#embeddings = embeddings && new Embeddings(model.config, embeddings);
    this.#head = head && new OutputHead(head);
  }

  /** Tasks of hidden states alone share the batch. */
  predict(inputs: readonly (StepInput | BlocksInput)[], tasks: readonly PredictTask[]): unknown[] {
    const startMs = performance.now();
    const steps = inputs.flatMap((input, index): Running[] => {
      const task = tasks[index] as PredictTask<Step>;
      return isStepInput(input) ? [{ index, input, task, step: task.state ?? input.step }] : [];
    });
    const [blocksInputs, blocksTasks] = [[...inputs] as BlocksInput[], [...tasks] as BlocksTask[]];
    for (const each of steps) [blocksInputs[each.index], blocksTasks[each.index]] = this.#forBlocks(each);
    const outputs: (StepOutput | Float32Array)[] = this.#blocks.predict(blocksInputs, blocksTasks);

    const ran = steps.flatMap((each) => {
      const output = outputs[each.index] as Float32Array | undefined;
      outputs[each.index] = undefined;
      return output ? [{ ...each, step: this.#after(each.step, output, steps.length) }] : [];
    });
    for (const { index, input, step } of ran) if (!this.#isLast(input)) outputs[index] = step;
    for (const group of this.#groups(ran.filter(({ input }) => this.#isLast(input)))) {
      const logits = this.#logitsOf(group);
      for (const each of group) outputs[each.index] = this.#choose(each, logits.splice(0, each.step.sampled));
    }
    if (ran.length === inputs.length && ran.every(({ step }) => step.sampled === step.tokens.length)) {
      this.#cost.record(sum(ran.map(({ step }) => step.sampled)), performance.now() - startMs);
    }
    return outputs;
  }

  release(session: ProcessorSession): void {
    this.#endings.delete(session.number);
    this.#blocks.release(session);
  }

  [Symbol.dispose](): void {
    this.#head?.[Symbol.dispose]();
  }

  #isLast({ end }: StepInput): boolean {
    return end === this.#model.config.blocks;
  }

  /** A step is at most one slice, so the blocks never suspend it. */
  #forBlocks({ input: { start, end, grant }, task, step }: Running): [BlocksInput, BlocksTask] {
    const { session, cancelled } = task;
    const own = { session, cancelled, sliceCost: SLICE_TOKENS, state: undefined, suspend: noop };
    const hidden = step.hidden ?? this.#embed(step.tokens);
    return [
      { hidden, position: step.position, start, end, grant, logitRows: Math.max(1, step.sampled) },
      { ...own, fail: (error) => task.fail(error) },
    ];
  }

  #embed(ids: readonly number[]): Float32Array {
    if (this.#embeddings) return this.#embeddings.rowsOf(ids);
    const { hiddenSize } = this.#model.config;
    const rows = new Float32Array(ids.length * hiddenSize);
    ids.forEach((id, row) => (rows[row * hiddenSize] = id));
    return rows;
  }

  /** A draft delays every session of its batch, and each of them may draft too. So its cost counts once for each. */
  #after(step: Step, hidden: Float32Array, sessions: number): Step {
    const canUndo = step.tokenMs !== null && this.#blocks.cache.canRewindAt(step.position + SLICE_TOKENS);
    return { ...step, hidden, tokenMs: canUndo ? step.tokenMs + this.#cost.ms * sessions : null };
  }

  /** The steps that one product of the head can take. */
  #groups(steps: readonly Running[]): Running[][] {
    const groups: Running[][] = [];
    let rows = Infinity;
    for (const each of steps) {
      if (rows + each.step.sampled > MAX_BATCH_ROWS) {
        groups.push([]);
        rows = 0;
      }
      rows += each.step.sampled;
      groups.at(-1)!.push(each);
    }
    return groups;
  }

  /** Valid until the next call. */
  #logitsOf(group: readonly Running[]): Float32Array[] {
    const head = this.#head;
    const { hiddenSize, vocabSize } = this.#model.config;
    const width = head ? hiddenSize : vocabSize;
    const rows = group.flatMap(({ step: { hidden, sampled } }) =>
      Array.from({ length: sampled }, (_, i) => {
        const start = hidden!.length - (sampled - i) * width;
        return hidden!.subarray(start, start + width);
      }),
    );
    return head && rows.length > 0 ? head.project(rows) : rows;
  }

  #choose({ input, task, step }: Running, logits: Float32Array[]): StepOutput {
    const ending = this.#endings.get(task.session.number) ?? { tokens: [] };
    const { tokens } = ending;
    this.#endings.set(task.session.number, ending);
    tokens.splice(step.position, Infinity, ...step.tokens);
    if (step.sampled === 0) return undefined;
    try {
      if (step.answer)
        ending.answer = new Answer(step.answer, tokens, step.answer.drafts ? new LookupDrafter() : undefined);
      if (!ending.answer)
        throw new SepalError('BAD_MESSAGE', "A step needs logits before its answer's settings have come");
      const choice = ending.answer.choose(tokens, step, logits, input.untilLength, performance.now());
      if (input.start > 0 || !choice.next || tokens.length >= input.untilLength) return choice;
      void task.emit(choice);
      task.state = choice.next;
      task.suspend(choice.next.tokens.length, step.tokens.length);
    } catch (error) {
      task.fail(error);
    }
    return undefined;
  }
}
