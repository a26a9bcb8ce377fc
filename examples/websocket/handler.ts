import { setTimeout as sleep } from 'node:timers/promises';
import type { HandlerSession } from 'sepal';

export type Reply = { turn: number; word: string } | { turn: number; end: 'done' | 'stopped' };

/** All that lasts from one message to the next is in `session.state`, so a reload can move the session. */
export const movable = true;

/** Stands in for a model: it says each message back, a word at a time. */
export default async function* (session: HandlerSession<unknown, string, { turns: number }>): AsyncIterable<Reply> {
  const state = (session.state ??= { turns: 0 });
  for await (const { payload, signal } of session) {
    const turn = ++state.turns;
    try {
      for (const word of payload.split(/\s+/)) {
        await sleep(100, undefined, { signal });
        yield { turn, word };
      }
      yield { turn, end: 'done' };
    } catch (error) {
      if (!signal.aborted) throw error;
      yield { turn, end: 'stopped' };
    }
  }
}
