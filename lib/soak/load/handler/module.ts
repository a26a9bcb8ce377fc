// The handler that is soaked when the user names none. It echoes each step, after doing what the metadata asks.
import { SepalError } from '../../../errors.js';
import type { FrameIdentity, HandlerSession, Step } from '../../../pool/types.js';
import { parsePayload } from '../echo.js';

export interface Instructions {
  /** How to end by itself, after the first step. */
  end?: 'return' | 'throw' | undefined;
  /** Pushes each step to this session, and replies with the outcome. */
  relayTo?: string | undefined;
  task?: 'run' | 'stream' | 'reserve' | 'burst' | undefined;
}

export const REQUESTED_FAILURE = 'This session was told to fail';

/** It keeps nothing from one step to the next. */
export const movable = true;

const decoder = new TextDecoder();
let ownProcessor = false;

export function setup(data: unknown): void {
  ownProcessor = (data as { ownProcessor?: boolean } | undefined)?.ownProcessor === true;
}

export const identify = (frame: Uint8Array): FrameIdentity | undefined => parsePayload(decoder.decode(frame));

async function compute(
  session: HandlerSession,
  { payload, id }: Step,
  task: Instructions['task'],
): Promise<Uint8Array> {
  if (!ownProcessor) return session.run(payload).then(() => payload);
  if (task === 'reserve') await session.reserve(1024, { timeoutMs: 5 });
  if (task === 'stream') {
    const parts: Uint8Array[] = [];
    for await (const part of session.stream<Uint8Array>({ payload, parts: 3 })) parts.push(part);
    return Buffer.concat(parts);
  }
  if (task !== 'burst') return session.run({ payload });
  const cancel = new AbortController();
  const others = Promise.allSettled([
    session.run({ payload, slices: 3 }, { cost: 3, id: `${session.id} ${id}` }),
    session.run({ payload, fail: true }, { priority: 1 }),
    session.run({ payload }, { signal: cancel.signal }),
  ]);
  return session.run<Uint8Array>({ payload }, { priority: 2 }).finally(() => {
    cancel.abort(REQUESTED_FAILURE);
    return others;
  });
}

export default async function* (session: HandlerSession<Instructions | undefined>): AsyncIterable<Uint8Array | string> {
  const { end, relayTo, task } = session.metadata ?? {};
  for await (const step of session) {
    const unlessRefused = (error: unknown): Uint8Array => {
      if (error instanceof SepalError && error.status === 429) return step.payload;
      throw error;
    };
    if (relayTo) yield await session.push(relayTo, step.payload, { stepId: step.id });
    else yield task ? await compute(session, step, task).catch(unlessRefused) : step.payload;
    if (end === 'return') return;
    if (end === 'throw') throw new Error(REQUESTED_FAILURE);
  }
}
