import { type Deferred, deferred, noop, onAbort } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { CopyInput } from '../../../model/blocks/input.js';
import { type Choice, type Step, type StepInput } from '../../../model/steps/step.js';
import type { HandlerSession, Step as Frame } from '../../../pool/types.js';
import { roundUpToStep } from '../../rules/context.js';
import {
  decodeToNode,
  encodeMessage,
  encodeStep,
  FrameType,
  type Open,
  type RingStep,
  typeOf,
} from '../../wire/ring.js';
import { checkOutput, isFinite32 } from '../output.js';
import { checkOpen, type Progress, readStep } from './checks.js';
import type { HandlerContext } from './context.js';
import { SessionRoom, whenAdmitted } from './room.js';

/** All that a node's handler knows of a session of the ring. Its replies are steps to pass on, and messages. */
class RingSession {
  readonly #context: HandlerContext;
  readonly #session: HandlerSession;
  readonly #open: Open;
  readonly #room: SessionRoom;
  readonly #progress: Progress = { length: 0, hasAnswer: false };
  /** Fires when the client has closed the session, or it has ended. */
  readonly #ended = new AbortController();
  /** Stops the task that is running. */
  #task: AbortController | undefined;
  /** A frame that waits for the loop. Nothing more is read until the loop has taken it. */
  #arrived: { frame: Frame; taken: () => void } | undefined;
  #changed: Deferred<void> | undefined;

  // Only on the last node, which alone starts the steps of an answer.
  #allowedLength = 0;
  /** The step that follows, until the client allows it. */
  #next: Step | undefined;
  #nextId = 0;
  #isStepOut = false;
  #isHalting = false;

  constructor(context: HandlerContext, session: HandlerSession, open: Open) {
    this.#context = context;
    this.#session = session;
    this.#open = open;
    this.#room = new SessionRoom(context, { id: session.id, signal: this.#ended.signal });
  }

  async *serve(): AsyncIterable<Uint8Array> {
    const { signal } = this.#ended;
    const unwatch = onAbort(this.#session.signal, () => this.#end());
    this.#read().then(() => this.#end(), noop);
    try {
      await this.#room.growTo(this.#open.reserve, this.#open.waits ? undefined : 0);
      yield encodeMessage({ kind: 'opened', copied: this.#open.copy && (await this.#copy(this.#open.copy.length)) });
      while (!signal.aborted) {
        if (this.#arrived) yield* this.#run(this.#take(this.#arrived));
        else if (this.#isHalting && !this.#isStepOut) yield this.#halted();
        else if (this.#mayGoOn()) yield* this.#goOn();
        else await (this.#changed = deferred()).promise;
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      unwatch();
      this.#arrived?.taken();
    }
  }

  /** Whether the session now has the first `length` tokens of the one that its `open` names. */
  async #copy(length: number): Promise<boolean> {
    const { start, end, priority } = this.#open;
    const { grant, originalGrant } = this.#room;
    if (originalGrant === undefined) return false;
    const input: CopyInput = { originalGrant, length, start, end, grant: grant! };
    const isCopied = await this.#session.run<boolean>(input, { cost: 0, priority, signal: this.#ended.signal });
    if (isCopied) this.#progress.length = length;
    return isCopied;
  }

  /** Beside the loop, so that a halt or an end reaches a step that is running. */
  async #read(): Promise<void> {
    for await (const frame of this.#session) {
      if (typeOf(frame.payload) === FrameType.STEP) {
        await new Promise<void>((taken) => {
          this.#arrived = { frame, taken };
          this.#changed?.resolve();
        });
        continue;
      }
      const message = decodeToNode(frame.payload);
      if (message.kind === 'allow') this.#allow(message.length);
      else {
        this.#isHalting = true;
        // Other nodes wait for the step that this one runs, but a whole model can stop anywhere.
        if (!this.#open.next) this.#task?.abort();
      }
      this.#changed?.resolve();
    }
  }

  #end(): void {
    this.#ended.abort();
    this.#task?.abort();
    this.#changed?.resolve();
  }

  #allow(length: number): void {
    this.#allowedLength = Math.min(length, this.#open.maxLength);
  }

  #take({ frame, taken }: { frame: Frame; taken: () => void }): RingStep {
    this.#arrived = undefined;
    taken();
    const step = readStep(frame, this.#open, this.#context.served, this.#progress);
    this.#progress.length = !this.#open.next && step.sampled > 0 ? Infinity : step.position + step.tokens.length;
    this.#progress.hasAnswer ||= step.answer !== undefined;
    if (step.allow !== undefined) this.#allow(step.allow);
    this.#nextId = step.id + 1;
    this.#next = undefined;
    this.#isStepOut = false;
    return step;
  }

  #halted(): Uint8Array {
    this.#isHalting = false;
    this.#next = undefined;
    return encodeMessage({ kind: 'halted', nextStep: this.#nextId });
  }

  #mayGoOn(): boolean {
    return this.#next !== undefined && !this.#isHalting && this.#next.position + 1 < this.#allowedLength;
  }

  async *#goOn(): AsyncIterable<Uint8Array> {
    const step = { ...this.#next!, id: this.#nextId, pushed: [] };
    this.#next = undefined;
    if (!this.#open.next) return yield* this.#run(step);
    this.#isStepOut = true;
    yield encodeStep(step, this.#open.next.token);
  }

  async *#run({ id, pushed, allow, ...step }: RingStep): AsyncIterable<Uint8Array> {
    const { start, end, next, nodes = 1 } = this.#open;
    const { served } = this.#context;
    const goesOn = !next && step.sampled > 0;
    const tokens = step.position + step.tokens.length;
    await this.#room.growTo(tokens);
    // The sequence's last token takes no room until its step.
    const untilLength = goesOn ? Math.min(this.#allowedLength, roundUpToStep(tokens) + 1) : this.#allowedLength;
    const input: StepInput = { step, start, end, nodes, grant: this.#room.grant, untilLength };
    const report = ({ ids = [], drafted = 0, logprobs, scores }: Partial<Choice> = {}): Uint8Array =>
      encodeMessage({ kind: 'ran', ids, drafted, pushed: [...pushed], scores, ...(logprobs?.length && { logprobs }) });

    let output: Step | Choice | undefined;
    try {
      const parts = this.#compute(input, goesOn);
      let part = await parts.next();
      for (; !part.done; part = await parts.next()) yield report(part.value);
      output = part.value;
    } catch (error) {
      if ((error as SepalError).code === 'TASK_CANCELLED' && this.#isHalting) return;
      if ((error as SepalError).code === 'BAD_OUTPUT') checkOutput(served, false);
      throw error;
    }
    checkOutput(served, !(output && 'hidden' in output) || isFinite32(output.hidden!));
    if (end < served.modelBlocks) return yield encodeStep({ ...(output as Step), id, pushed, allow }, next!.token);
    this.#next = (output as Choice | undefined)?.next;
    // The next step leaves first, because the nodes are idle until it has.
    if (next && this.#mayGoOn()) yield* this.#goOn();
    yield report(output as Choice | undefined);
  }

  async *#compute(input: StepInput, goesOn: boolean): AsyncGenerator<Choice, Step | Choice | undefined> {
    if (this.#ended.signal.aborted || (goesOn && this.#isHalting))
      throw new SepalError('TASK_CANCELLED', 'It was halted');
    const session = this.#session;
    const { position, tokens } = input.step;
    const { signal } = (this.#task = new AbortController());
    const options = { cost: tokens.length, priority: this.#open.priority, signal };
    if (!goesOn) return await whenAdmitted(position, signal, () => session.run(input, options));
    let parts!: AsyncIterator<Choice[], Choice>;
    let part = await whenAdmitted(position, signal, () =>
      (parts = session.stream<Choice[]>(input, options)[Symbol.asyncIterator]()).next(),
    );
    for (; !part.done; part = await parts.next()) yield* part.value;
    return part.value;
  }
}

/** A session's first frame is `open`. The main thread has checked that, and the shape of each later message. */
export async function* serveRing(context: HandlerContext, session: HandlerSession): AsyncIterable<Uint8Array> {
  const first = await session[Symbol.asyncIterator]().next();
  if (first.done) return;
  const open = checkOpen(decodeToNode(first.value.payload) as Open, context.served);
  yield* new RingSession(context, session, open).serve();
}
