import { fileURLToPath } from 'node:url';
import { Piscina } from 'piscina';
import { FixedThreadPool } from 'poolifier';
import { Tinypool } from 'tinypool';
import { compare, type Comparison } from '../../compare.js';
import { type Caller, callerOf, drive, openSessions, startEcho } from '../rig.js';

const THREADS = 2;
const SESSIONS = 64;
const STEPS = 30_000;
const PAYLOAD = new Uint8Array(64);

const path = (file: string): string => fileURLToPath(new URL(file, import.meta.url));
const shared = (call: Caller): Caller[] => Array.from({ length: SESSIONS }, () => call);

export default async function* (): AsyncIterable<Comparison> {
  const pools: { destroy(): Promise<void> }[] = [];
  const contenders: [name: string, callers: Caller[]][] = [];
  try {
    // Each task pool runs with its default of one task on a thread, and with all of them handed over at once.
    for (const concurrentTasksPerWorker of [1, SESSIONS / THREADS]) {
      const options = {
        filename: path('./task.js'),
        minThreads: THREADS,
        maxThreads: THREADS,
        concurrentTasksPerWorker,
      };
      const [piscina, tinypool] = [new Piscina(options), new Tinypool(options)];
      pools.push(piscina, tinypool);
      contenders.push(
        [`piscina, ${concurrentTasksPerWorker} at a time`, shared((payload) => piscina.run(payload))],
        [`tinypool, ${concurrentTasksPerWorker} at a time`, shared((payload) => tinypool.run(payload))],
      );
    }
    const poolifier = new FixedThreadPool(THREADS, path('./poolifier-task.js'));
    pools.push(poolifier);
    contenders.push(['poolifier', shared((payload) => poolifier.execute(payload))]);
    const sepal = await startEcho(THREADS);
    pools.push(sepal);
    contenders.push(['Sepal', (await openSessions(sepal, SESSIONS)).map(callerOf)]);

    yield await compare(
      {
        title: `64-byte steps echoed on ${THREADS} threads, ${SESSIONS} callers`,
        unit: 'steps/s',
        work: STEPS,
        againstBest: true,
      },
      contenders.map(([name, callers]) => ({ name, round: () => drive(callers, STEPS, PAYLOAD) })),
    );
  } finally {
    await Promise.all(pools.map((pool) => pool.destroy()));
  }
}
