import { sharedFloats, sharedInts } from './arrays.js';

/** What other threads can see of one life of a processor, also while it computes. */
export interface ProcessorStatus {
  /** By `Status`. */
  readonly cells: Int32Array;
  /** When the main thread will next look for a call that is past its time limit. */
  readonly nextCheckAtMs: Float64Array;
}

export enum Status {
  /** Its module exports `release`. */
  KEEPS_STATE,
  /** It is being recycled, and takes no new sessions. */
  DRAINING,
  /** The main thread has given it up. It may still be running, but it must begin nothing and answer nothing. */
  STOPPED,
  RUNNING_CALLS,
  SESSIONS_WITH_STATE,
  /** By `Child`, with `isolation: 'process'`. */
  CHILD,
}
const CELLS = 6;

export enum Child {
  NONE,
  RUNNING,
  /** The main thread wants it killed. The processor's thread answers with NONE, once it has exited. */
  UNWANTED,
}

export const createStatus = (): ProcessorStatus => ({
  cells: sharedInts(CELLS),
  nextCheckAtMs: sharedFloats(1).fill(Infinity),
});

export const hasStatus = ({ cells }: ProcessorStatus, flag: Status): boolean => Atomics.load(cells, flag) === 1;
