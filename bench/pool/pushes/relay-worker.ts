// The baseline's handlers. Each push and each answer is one message, through the main thread.
import { parentPort } from 'node:worker_threads';
import { drive, PAYLOAD, type Relayed } from './load.js';

const post = (message: Relayed): void => parentPort!.postMessage(message);
const waiting: ((outcome: string) => void)[] = [];

parentPort!.on('message', (message: Relayed) => {
  if (message.kind === 'push') post({ kind: 'answer', to: message.from, outcome: 'delivered' });
  else if (message.kind === 'answer') waiting.shift()!(message.outcome);
  else if (message.kind === 'load') {
    const push = (): Promise<string> =>
      new Promise((resolve) => {
        waiting.push(resolve);
        post({ kind: 'push', to: message.to, from: 'sender', payload: PAYLOAD });
      });
    void drive(message.load, push).then((micros) => post({ kind: 'done', micros }));
  }
});
