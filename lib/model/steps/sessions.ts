import { noop } from '../../async.js';
import type { PredictTask, ProcessorSession } from '../../compute/types.js';
import { sum } from '../../sum.js';
import { type BlocksInput, type CopyInput, type LoadedBlocks, SLICE_TOKENS } from '../blocks/input.js';
import type { BlockSessions, BlocksTask } from '../blocks/sessions.js';
import { Embeddings, OutputHead } from '../head/layers.js';
import { idRows, MAX_BATCH_ROWS } from '../head/protocol.js';
import { rowsOf, scoreRows } from '../head/scores.js';
import type { TokenLogprob } from '../logprobs.js';
import { Answers } from './answers.js';
import { TokenCost } from './costs.js';
import { DraftModel } from './draft-model/model.js';
import { Stagger } from './stagger.js';
import { type Choice, MAX_DRAFTS, type Step, type StepInput, type StepsLife } from './step.js';

/** A whole model's task goes from step to step, and keeps this as its state. */
interface Progress {
  readonly next: Step;
  /** What it has chosen since it last emitted, and when that was. */
  readonly unsent: Choice[];
  readonly sentAtMs: number;
}

/** Each part wakes two other threads, which take a core from the model. So a fast one sends several tokens at once. */
const EMIT_EVERY_MS = 30;

/** A step in the batch that is running. */
interface Running {
  /** Among the batch's tasks. */
  readonly index: number;
  readonly input: StepInput;
  readonly task: PredictTask<Progress>;
  readonly step: Step;
  /** What its step's `score` asked for. */
  readonly scores?: TokenLogprob[] | undefined;
}

type Input = StepInput | CopyInput | BlocksInput;

const isCopyInput = (input: unknown): input is CopyInput => Object.hasOwn(Object(input) as object, 'originalGrant');
const isStepInput = (input: unknown): input is StepInput => Object.hasOwn(Object(input) as object, 'step');

/** What `work` throws fails this task, and not its batch. */
function orFail<Result>(task: PredictTask, work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    task.fail(error);
    return undefined;
  }
}

/** The steps that one product of the head can take. */
function groupsForHead(steps: readonly Running[]): Running[][] {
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

/** Runs steps of token ids: it embeds before the model's first block, and samples after its last. */
export class StepSessions implements Disposable {
  readonly #blocks: BlockSessions;
  readonly #model: LoadedBlocks;
  readonly #embeddings: Embeddings | undefined;
  readonly #head: OutputHead | undefined;
  readonly #draftModel: DraftModel | undefined;
  readonly #allowsDrafts: boolean;
  readonly #answers: Answers;
  readonly #stagger = new Stagger();
  readonly #cost = new TokenCost();

  constructor(blocks: BlockSessions, model: LoadedBlocks, life: StepsLife['steps']) {
    const { embeddings, head, draft, drafts } = life;
    this.#blocks = blocks;
    this.#model = model;
    this.#embeddings = embeddings && new Embeddings(model.config, embeddings);
    this.#head = head && new OutputHead(head);
    this.#draftModel = draft && new DraftModel(draft);
    this.#allowsDrafts = drafts;
    this.#answers = new Answers(model.config.vocabSize, this.#cost, this.#draftModel, life);
  }

  /** Tasks that are only hidden states, as Petals' clients send, run in the same batch as the steps. */
  predict(inputs: readonly Input[], tasks: readonly PredictTask[]): unknown[] {
    const later = this.#leftForLater(inputs, tasks);
    if (later.length === 0) return this.#run(inputs, tasks);
    const isNow = (_: unknown, index: number): boolean => !later.includes(index);
    for (const index of later) tasks[index]!.suspend();
    const outputs = this.#run(inputs.filter(isNow), tasks.filter(isNow));
    return tasks.map((task, index) => (isNow(task, index) ? outputs.shift() : undefined));
  }

  /** The places in the batch of the decode steps that wait for the next. */
  #leftForLater(inputs: readonly Input[], tasks: readonly PredictTask[]): number[] {
    const decoding = inputs.flatMap((input, index) =>
      isStepInput(input) && input.nodes > 1 && input.step.sampled > 0 ? { index, nodes: input.nodes } : [],
    );
    if (decoding.length === 0) return [];
    const sessions = decoding.map(({ index }) => tasks[index]!.session.number);
    const now = this.#stagger.howMany(sessions, Math.min(...decoding.map(({ nodes }) => nodes)));
    return decoding.slice(now).map(({ index }) => index);
  }

  #run(inputs: readonly Input[], tasks: readonly PredictTask[]): unknown[] {
    const startMs = performance.now();
    const steps = inputs.map((input, index): Running | undefined => {
      const task = tasks[index] as PredictTask<Progress>;
      return isStepInput(input) ? { index, input, task, step: task.state?.next ?? input.step } : undefined;
    });
    const hidden = this.#runBlocks(inputs, tasks, steps);
    const ran = steps.flatMap((each, index) =>
      each && hidden[index] ? { ...each, step: this.#afterBlocks(each.step, hidden[index], inputs.length) } : [],
    );
    const outputs: unknown[] = hidden;
    for (const { index, input, step } of ran) outputs[index] = input.end < this.#model.config.blocks ? step : undefined;

    // Drafters count their own time.
    let choosingMs = 0;
    const last = ran.filter(({ input }) => input.end === this.#model.config.blocks);
    for (const group of groupsForHead(last.flatMap((each) => this.#scored(each)))) {
      const logits = this.#logitsOf(group);
      const choosingFromMs = performance.now();
      for (const each of group) outputs[each.index] = this.#choose(each, logits.splice(0, each.step.sampled), startMs);
      choosingMs += performance.now() - choosingFromMs;
    }

    for (const [index, input] of inputs.entries()) {
      if (isCopyInput(input)) outputs[index] = orFail(tasks[index]!, () => this.#copy(tasks[index]!.session, input));
    }

    const ms = performance.now() - startMs - choosingMs;
    const isDecoding = ran.length === inputs.length && ran.every(({ step }) => step.sampled === step.tokens.length);
    if (isDecoding) this.#cost.record(sum(ran.map(({ step }) => step.sampled)), ms);
    this.#answers.afterBatch(ms, (number) => this.#blocks.has(number));
    return outputs;
  }

  release(session: ProcessorSession): void {
    this.#answers.release(session.number);
    this.#blocks.release(session);
  }

  [Symbol.dispose](): void {
    this.#head?.[Symbol.dispose]();
    this.#draftModel?.[Symbol.dispose]();
  }

  #copy({ number }: ProcessorSession, input: CopyInput): boolean {
    const original = this.#blocks.copy(number, input);
    if (original !== undefined) this.#answers.copy(original, number, input.length);
    return original !== undefined;
  }

  /** Each task's output, or undefined where it has failed or has more to do. */
  #runBlocks(
    inputs: readonly Input[],
    tasks: readonly PredictTask[],
    steps: readonly (Running | undefined)[],
  ): (Float32Array | undefined)[] {
    const jobs = steps.map((each, index) => {
      if (each) return orFail(each.task, () => this.#forBlocks(each));
      const input = inputs[index] as CopyInput | BlocksInput;
      return isCopyInput(input) ? undefined : { input, task: tasks[index] as BlocksTask };
    });
    const ready = jobs.filter((job) => job !== undefined);
    const outputs = this.#blocks.predict(
      ready.map(({ input }) => input),
      ready.map(({ task }) => task),
    );
    return jobs.map((job) => job && outputs.shift());
  }

  /** A step is at most one slice, so the blocks never suspend it. */
  #forBlocks({ input: { start, end, grant }, task, step }: Running): { input: BlocksInput; task: BlocksTask } {
    const { session, cancelled } = task;
    const fail = (error: unknown): void => task.fail(error);
    const hidden =
      step.hidden ?? this.#embeddings?.rowsOf(step.tokens) ?? idRows(step.tokens, this.#model.config.hiddenSize);
    const logitRows = step.score ? step.tokens.length : Math.max(1, step.sampled);
    return {
      input: { hidden, position: step.position, start, end, grant, logitRows },
      task: { session, cancelled, sliceCost: SLICE_TOKENS, state: undefined, suspend: noop, fail },
    };
  }

  /** A draft delays every session of its batch, and each of them may draft too. So its cost counts once for each. */
  #afterBlocks(step: Step, hidden: Float32Array, sessions: number): Step {
    // The next step starts where this one ends at the latest.
    const canRewind = this.#blocks.cache.canRewindAt(step.position + step.tokens.length + MAX_DRAFTS + 1);
    const allows = step.tokenMs !== null && this.#allowsDrafts && canRewind;
    return { ...step, hidden, tokenMs: allows ? step.tokenMs + this.#cost.ms * sessions : null };
  }

  /** Valid until the next call. */
  #logitsOf(group: readonly Running[]): Float32Array[] {
    const width = this.#outputWidth;
    return this.#project(
      group.flatMap(({ step: { hidden, sampled } }) => rowsOf(hidden!.subarray(-sampled * width), width, sampled)),
    );
  }

  /** Without a head, the blocks' output is logits already. */
  get #outputWidth(): number {
    return this.#head ? this.#model.config.hiddenSize : this.#model.config.vocabSize;
  }

  readonly #project = (rows: Float32Array[]): Float32Array[] =>
    this.#head && rows.length > 0 ? this.#head.project(rows) : rows;

  /** Nothing if it has failed. */
  #scored(running: Running): Running | [] {
    const { hidden, score } = running.step;
    if (!score) return running;
    const scores = orFail(running.task, () => scoreRows(hidden!, this.#outputWidth, score, this.#project));
    return scores ? { ...running, scores } : [];
  }

  /** Where the next step needs no other node and has room, the task goes on with it. */
  #choose({ input, task, step, scores }: Running, logits: Float32Array[], startMs: number): Choice | undefined {
    const chosen = orFail(task, () => this.#answers.choose(task.session.number, step, logits, input.untilLength));
    const choice = scores ? { ids: [], drafted: 0, next: undefined, ...chosen, scores } : chosen;
    const next = choice?.next;
    const { unsent = [], sentAtMs = -Infinity } = task.state ?? {};
    // The task ends a little early if it drafts, so that its handler gets more room before the drafts run short.
    if (input.start > 0 || !next || next.position + 2 * next.tokens.length > input.untilLength) {
      if (unsent.length > 0) void task.emit(unsent);
      return choice;
    }
    unsent.push({ ...choice, next: undefined });
    const nowMs = performance.now();
    const nextStepEndsAtMs = nowMs + (nowMs - startMs);
    const isDue = nextStepEndsAtMs - sentAtMs > EMIT_EVERY_MS;
    if (isDue) void task.emit(unsent);
    task.state = isDue ? { next, unsent: [], sentAtMs: nowMs } : { next, unsent, sentAtMs };
    task.suspend(next.tokens.length, step.tokens.length);
    return undefined;
  }
}
