import { PUSH_OUTCOMES, type PushOutcome } from './mesh/events.js';

const NAMES = [
  ...PUSH_OUTCOMES,
  'invalid',
  'sent',
  'crossedMesh',
  'sentSteps',
  'pushedSteps',
  'duplicateSteps',
] as const;

type Name = (typeof NAMES)[number];

const INDEX = new Map(NAMES.map((name, index) => [name, index]));

/** One thread's counts of steps and pushes. Only it writes them. They are in shared memory, so they outlive it. */
export class Counters {
  readonly memory: SharedArrayBuffer;
  readonly #counts: Float64Array;

  constructor(memory = new SharedArrayBuffer(NAMES.length * 8)) {
    this.memory = memory;
    this.#counts = new Float64Array(memory);
  }

  add(name: Name, count = 1): void {
    this.#counts[INDEX.get(name)!]! += count;
  }

  get(name: Name): number {
    return this.#counts[INDEX.get(name)!]!;
  }

  /** A push is counted where it began: once as sent, and once by its outcome. */
  get pendingPushes(): number {
    return PUSH_OUTCOMES.reduce(
      (pending, outcome) => pending - this.get(outcome),
      this.get('sent') - this.get('invalid'),
    );
  }

  get outcomes(): Record<PushOutcome, number> {
    return Object.fromEntries(PUSH_OUTCOMES.map((name) => [name, this.get(name)])) as Record<PushOutcome, number>;
  }

  addAll(other: Counters): void {
    for (const name of NAMES) this.add(name, other.get(name));
  }
}
