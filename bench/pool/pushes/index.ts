import { Worker } from 'node:worker_threads';
import { HandlerPool } from 'sepal';
import { compare, type Comparison } from '../../compare.js';
import type { Load, Relayed } from './load.js';

interface Carrier extends AsyncDisposable {
  readonly name: string;
  run(load: Load): Promise<number>;
}

/** A manager on the main thread, which looks up the owner of each message and passes it on. */
function startRelay(name: string, file: string): Carrier {
  const start = (): Worker => new Worker(new URL(file, import.meta.url));
  const owners = new Map([
    ['sender', start()],
    ['target', start()],
  ]);
  let done: (micros: number) => void;
  for (const worker of owners.values()) {
    worker.on('message', (message: Relayed) => {
      if (message.kind === 'done') done(message.micros);
      else owners.get(message.to)!.postMessage(message, message.kind === 'pack' ? [message.pack] : []);
    });
  }
  return {
    name,
    run: (load) =>
      new Promise((resolve) => {
        done = resolve;
        owners.get('sender')!.postMessage({ kind: 'load', load, to: 'target' } satisfies Relayed);
      }),
    [Symbol.asyncDispose]: async () =>
      void (await Promise.all([...owners.values()].map((worker) => worker.terminate()))),
  };
}

async function startMesh(): Promise<Carrier> {
  const pool = await HandlerPool.start({ handler: new URL('./handler.js', import.meta.url), size: 2 });
  const target = await pool.open({ metadata: {} });
  const sender = await pool.open({ metadata: { target: target.id } });
  const replies = sender[Symbol.asyncIterator]();
  return {
    name: "Sepal's mesh",
    async run(load) {
      await sender.send(JSON.stringify(load));
      return Number(new TextDecoder().decode((await replies.next()).value as Uint8Array));
    },
    [Symbol.asyncDispose]: () => pool.close(),
  };
}

export default async function* (): AsyncIterable<Comparison> {
  await using relay = startRelay('a relay, one message for each push', './relay-worker.js');
  await using packing = startRelay('a relay that packs', './packing-worker.js');
  await using mesh = await startMesh();
  const busy = { pushes: 50_000, inFlight: 256 };
  yield await compare(
    { title: '2.3 KB pushes between two handlers, each answered, 256 in flight', unit: 'pushes/s', work: busy.pushes },
    [relay, packing, mesh].map((carrier) => ({
      name: carrier.name,
      round: async () => void (await carrier.run(busy)),
    })),
  );
  yield await compare(
    { title: 'One such push and its answer, idle', unit: 'microseconds' },
    [relay, packing, mesh].map((carrier) => ({
      name: carrier.name,
      round: () => carrier.run({ pushes: 2000, inFlight: 1 }),
    })),
  );
}
