// Runs a module of the corpus with no pool, so that the same leaks and look-alikes can sit in plain servers.
import { setImmediate } from 'node:timers/promises';

export const { default: handler } = await import(process.env.CORPUS_MODULE);

/** Runs one session of one step, and resolves to the reply. Its loop throws if `hasLeft()`, as after an abort. */
export function serve(id, payload, hasLeft = () => false) {
  const session = {
    id,
    async *[Symbol.asyncIterator]() {
      // Two turns of the event loop, as a call to a database takes, so that a disconnect can arrive.
      await setImmediate();
      await setImmediate();
      if (hasLeft()) throw new Error('The caller has left');
      yield { payload: Buffer.from(payload) };
    },
  };
  return new Promise((resolve) => {
    const run = async () => {
      for await (const reply of handler(session)) resolve(String(reply));
    };
    run().catch(() => resolve('left'));
  });
}
