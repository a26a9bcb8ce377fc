// stateless.js, and a count of each session's tasks. An output carries the count, so state that is lost shows.
import { mayExit } from '../../support/fixtures/exit.js';
import predict, { setup as setupStateless } from './stateless.js';

export { onBroadcast } from './stateless.js';

const tasksSeen = new Map();
let publish;

export function setup(ledger, thread) {
  setupStateless(ledger, thread);
  publish = () => Atomics.store(ledger.sessionsWithState, thread.index, tasksSeen.size);
  publish();
}

export default async function (inputs, context) {
  const seen = context.tasks.map(({ session: { number }, slice }) => {
    tasksSeen.set(number, (tasksSeen.get(number) ?? 0) + (slice === 0 ? 1 : 0));
    return tasksSeen.get(number);
  });
  publish();
  return (await predict(inputs, context)).map((output, i) => ({ ...output, tasksSeen: seen[i] }));
}

export function release({ number }) {
  mayExit();
  tasksSeen.delete(number);
  publish();
}
