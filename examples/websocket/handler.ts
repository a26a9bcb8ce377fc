import { setTimeout as sleep } from 'node:timers/promises';
import type { HandlerSession } from 'sepal';

/** Stands in for a model: it says each message back, a word at a time. */
export default async function* (session: HandlerSession): AsyncIterable<string> {
  let turn = 0; // State lives in local variables, and goes when the session does.
  for await (const { payload, signal } of session) {
    turn++;
    try {
      for (const word of new TextDecoder().decode(payload).split(/\s+/)) {
        await sleep(100, undefined, { signal });
        yield JSON.stringify({ turn, word });
      }
      yield JSON.stringify({ turn, end: 'done' });
    } catch (error) {
      if (!signal.aborted) throw error;
      yield JSON.stringify({ turn, end: 'stopped' });
    }
  }
}
