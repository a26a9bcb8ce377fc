import { crc32 } from 'node:zlib';
import { SepalError } from '../../errors.js';

/** Where a stage's steps go. */
export interface Sink {
  /** `isNext`: the step follows directly on all those that are through the whole chain, and is not through itself. */
  send(step: number, position: number, hidden: Float32Array, isNext: boolean): void;
}

export interface StageCounts {
  /** Steps of one token that it answered, and how many of those ran from a pushed copy. */
  decodeSteps: number;
  pushedDecodeSteps: number;
  pushesUsed: number;
}

const noCounts = (): StageCounts => ({ decodeSteps: 0, pushedDecodeSteps: 0, pushesUsed: 0 });

class Stage<Hop> {
  counts = noCounts();
  /** Steps below these have been sent to it, and answered by it. A push can put `answered` ahead. */
  sent = 0;
  answered = 0;
  /** The last step of each frame that is not answered yet. */
  readonly inFlight: number[] = [];
  /** Checksums of pushed inputs that it ran before this client had its own copy. */
  readonly unchecked = new Map<number, number>();
  /** Pushes of earlier steps may be from a node that has been replaced, whose numbers can differ in the last bits. */
  checkFrom = 0;

  constructor(
    readonly hop: Hop,
    /** Its input for every step so far: what a replacement is given. */
    readonly inputs: Float32Array[],
    /** Steps below this are a replay, and may be joined into one frame. */
    public replayUntil: number,
  ) {}
}

/** Enough to keep a node busy while a long prompt goes through. */
const MAX_FRAMES_IN_FLIGHT = 4;

/**
 * What goes to which node, and when. It does no I/O. Each stage is sent every input that it has not had, as soon as
 * the stage before it has answered. A replacement has had none, so failover is the same rule as every other step.
 */
export class Pipeline<Hop extends Sink> {
  /** Of the stages that are gone, too. */
  pushesUsed = 0;
  /** What the last rewind kept, unless it had to be replayed before any step could use it. */
  reusedTokens = 0;
  /** Steps that the last stage has answered, and its output for the last token of them. */
  finished = 0;
  output: Float32Array | undefined;
  /** Set if a node ran a push that differs from this client's copy. The output is then not to be trusted. */
  mismatch: SepalError | undefined;
  readonly #hiddenSize: number;
  readonly #frameTokens: number;
  readonly #logitsSize: number | undefined;
  #stages: Stage<Hop>[];
  /** The position of each step's first token, and then the length. */
  readonly #positions = [0];
  /** A node never takes an id twice, so after a rewind the steps' ids are this far ahead of their numbers. */
  #idOffset = 0;
  /** The first step after the last rewind. */
  #rewoundAt = -1;

  /** With `logitsSize` there is one stage, and each reply is the logits of its last token. */
  constructor(hops: readonly Hop[], hiddenSize: number, frameTokens: number, logitsSize?: number) {
    this.#logitsSize = logitsSize;
    this.#hiddenSize = hiddenSize;
    this.#frameTokens = frameTokens;
    this.#stages = hops.map((hop) => new Stage(hop, [], 0));
  }

  get hops(): Hop[] {
    return this.#stages.map(({ hop }) => hop);
  }

  get steps(): number {
    return this.#positions.length - 1;
  }

  get tokens(): number {
    return this.#positions.at(-1)!;
  }

  get isSettled(): boolean {
    return this.#stages.every(({ answered }) => answered === this.steps);
  }

  counts(hop: Hop): StageCounts {
    return { ...this.#stages[this.#indexOf(hop)]!.counts };
  }

  /** At most `frameTokens` tokens. */
  submit(hidden: Float32Array): void {
    this.#positions.push(this.tokens + hidden.length / this.#hiddenSize);
    this.#stages[0]!.inputs.push(hidden);
    this.#pump(this.#stages[0]!);
  }

  /** Throws if the hop cannot owe this reply. One from a hop that has been replaced is ignored. */
  receive(hop: Hop, id: number, reply: Float32Array, pushChecksum: number | undefined): void {
    const index = this.#indexOf(hop);
    const stage = this.#stages[index];
    if (!stage) return;
    const step = id - this.#idOffset;
    const first = stage.answered;
    if (step < first || step >= this.steps) throw new Error(`it answers step ${step}, and owes ${first}`);
    const offset = (of: number): number => (this.#positions[of]! - this.#positions[first]!) * this.#hiddenSize;
    const values = this.#logitsSize ?? offset(step + 1);
    // Only a joined frame can hold more: a push may have answered its first steps before it ran.
    const fits = reply.length === values || (reply.length > values && step < stage.checkFrom);
    if (!fits) throw new Error(`it has ${reply.length} values, not ${values}`);
    const hidden = reply.subarray(reply.length - values);
    while (stage.inFlight[0]! <= step) stage.inFlight.shift();
    stage.answered = step + 1;
    stage.sent = Math.max(stage.sent, stage.answered);
    this.#count(stage, offset(step + 1) === this.#hiddenSize, pushChecksum !== undefined);
    if (pushChecksum !== undefined) stage.unchecked.set(step, pushChecksum);
    this.#check(stage);

    const next = this.#stages[index + 1];
    if (next) {
      for (let s = next.inputs.length; s <= step; s++) next.inputs.push(hidden.subarray(offset(s), offset(s + 1)));
      this.#check(next);
      this.#pump(next);
    } else if (step >= this.finished) {
      this.finished = step + 1;
      this.output = hidden.slice(-(this.#logitsSize ?? this.#hiddenSize));
    }
    this.#pump(stage);
  }

  /** `hops` are open, and together cover the blocks of `old`, which follow one another. */
  replace(old: readonly Hop[], hops: readonly Hop[]): void {
    const index = this.#indexOf(old[0]!);
    if (this.finished === this.#rewoundAt) this.reusedTokens = 0;
    // Only finished steps are joined, so that the rest are pushed as usual.
    const replayUntil = Math.min(this.finished, this.#stages[index]!.inputs.length);
    const stages = hops.map((hop, i) => new Stage(hop, i === 0 ? this.#stages[index]!.inputs : [], replayUntil));
    this.#stages = this.#stages.toSpliced(index, old.length, ...stages);
    for (const stage of this.#stages.slice(index)) stage.checkFrom = this.steps;
    this.#pump(stages[0]!);
  }

  /** Once it is settled: forgets all but the first `tokens` tokens, and starts its counts anew. */
  rewind(tokens: number): void {
    const steps = this.#positions.findIndex((position) => position >= tokens);
    const lastValues = (tokens - this.#positions[steps - 1]!) * this.#hiddenSize;
    this.#idOffset += this.steps - steps;
    this.#positions.splice(steps, Infinity, tokens);
    this.finished = this.#rewoundAt = steps;
    this.reusedTokens = tokens;
    this.pushesUsed = 0;
    for (const stage of this.#stages) {
      stage.inputs.splice(steps - 1, Infinity, stage.inputs[steps - 1]!.subarray(0, lastValues));
      stage.sent = stage.answered = stage.replayUntil = stage.checkFrom = steps;
      stage.counts = noCounts();
    }
  }

  #indexOf(hop: Hop): number {
    return this.#stages.findIndex((stage) => stage.hop === hop);
  }

  #count({ counts }: Stage<Hop>, decode: boolean, pushed: boolean): void {
    if (decode) counts.decodeSteps++;
    if (decode && pushed) counts.pushedDecodeSteps++;
    if (!pushed) return;
    counts.pushesUsed++;
    this.pushesUsed++;
  }

  #check({ unchecked, inputs, checkFrom }: Stage<Hop>): void {
    for (const [step, checksum] of unchecked) {
      const own = inputs[step];
      if (!own) return;
      unchecked.delete(step);
      if (step < checkFrom || crc32(own, this.#positions[step]) === checksum) continue;
      const message = `A node ran a push of step ${step} that differs from what the node before it told this client`;
      this.mismatch ??= new SepalError('PUSH_MISMATCH', message);
    }
  }

  #pump(stage: Stage<Hop>): void {
    const { inputs, inFlight } = stage;
    const positions = this.#positions;
    while (stage.sent < inputs.length && inFlight.length < MAX_FRAMES_IN_FLIGHT) {
      const first = stage.sent;
      const joinable = Math.min(stage.replayUntil, inputs.length);
      let last = first;
      while (last + 1 < joinable && positions[last + 2]! - positions[first]! <= this.#frameTokens) last++;
      stage.sent = last + 1;
      inFlight.push(last);
      // A joined frame has its last step's id, which brings the node's count level with its neighbours'.
      stage.hop.send(
        last + this.#idOffset,
        positions[first]!,
        last === first ? inputs[first]! : join(inputs.slice(first, last + 1)),
        first === this.finished && first !== this.#rewoundAt,
      );
    }
  }
}

function join(parts: readonly Float32Array[]): Float32Array {
  const whole = new Float32Array(parts.reduce((length, part) => length + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
