// The second baseline's handlers. Pushes of one run of code travel in one buffer, which the manager moves unread.
import { parentPort } from 'node:worker_threads';
import { drive, PAYLOAD, type Relayed } from './load.js';

const post = (message: Relayed): void =>
  parentPort!.postMessage(message, message.kind === 'pack' ? [message.pack] : []);
const waiting: ((outcome: string) => void)[] = [];
const unsent: Uint8Array[] = [];

function flush(to: string): void {
  const payloads = unsent.splice(0);
  const lengths = payloads.map(({ length }) => length);
  const pack = Buffer.allocUnsafeSlow(lengths.reduce((sum, length) => sum + length));
  let at = 0;
  for (const payload of payloads) {
    pack.set(payload, at);
    at += payload.length;
  }
  post({ kind: 'pack', to, from: 'sender', lengths, pack: pack.buffer });
}

parentPort!.on('message', (message: Relayed) => {
  if (message.kind === 'pack') {
    // As in the other contenders, each push arrives in a buffer of its own.
    const pack = new Uint8Array(message.pack);
    let at = 0;
    const payloads = message.lengths.map((length) => pack.slice(at, (at += length)));
    post({ kind: 'answers', to: message.from, outcomes: payloads.map(() => 'delivered') });
  } else if (message.kind === 'answers') for (const outcome of message.outcomes) waiting.shift()!(outcome);
  else if (message.kind === 'load') {
    const push = (): Promise<string> =>
      new Promise((resolve) => {
        waiting.push(resolve);
        if (unsent.push(PAYLOAD) === 1) queueMicrotask(() => flush(message.to));
      });
    void drive(message.load, push).then((micros) => post({ kind: 'done', micros }));
  }
});
