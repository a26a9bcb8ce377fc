import { fileURLToPath } from 'node:url';
import { Piscina } from 'piscina';
import { FixedThreadPool } from 'poolifier';
import { Tinypool } from 'tinypool';
import { HandlerPool } from 'sepal';
import { compare, type Comparison } from '../../compare.js';
import { askerOf, type Caller, callerOf, drive, openSessions } from '../rig.js';

const THREADS = 2;
const SESSIONS = 64;
const STEPS = 30_000;
const VALUE = { op: 'insert', user: 'ada', at: 1024, text: 'hello, world', marks: ['bold', 'link'] };
const WORK = {
  steps: { title: '64-byte steps', payload: new Uint8Array(64) },
  values: { title: 'Objects of five fields', payload: VALUE },
};

const path = (file: string): string => fileURLToPath(new URL(file, import.meta.url));
const shared = (call: Caller): Caller[] => Array.from({ length: SESSIONS }, () => call);

async function compareOn(name: keyof typeof WORK): Promise<Comparison> {
  const { title, payload: sent } = WORK[name];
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
    const messages = name === 'values' ? 'values' : 'bytes';
    const sepal = await HandlerPool.start({ handler: new URL('../echo.js', import.meta.url), size: THREADS, messages });
    pools.push(sepal);
    const sessions = await openSessions(sepal, SESSIONS);
    contenders.push(['Sepal', sessions.map(name === 'values' ? askerOf : callerOf)]);

    return await compare(
      {
        title: `${title} echoed on ${THREADS} threads, ${SESSIONS} callers`,
        unit: 'steps/s',
        work: STEPS,
        againstBest: true,
      },
      contenders.map(([name, callers]) => ({ name, round: () => drive(callers, STEPS, sent) })),
    );
  } finally {
    await Promise.all(pools.map((pool) => pool.destroy()));
  }
}

export default async function* (names: readonly string[]): AsyncIterable<Comparison> {
  for (const name of ['steps', 'values'] as const) if (names.includes(name)) yield await compareOn(name);
}
