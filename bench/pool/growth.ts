import type { HandlerPool } from 'sepal';
import { compare, type Comparison, type Contender } from '../compare.js';
import { medianMicros } from '../statistics.js';
import { heldBytes } from './held.js';
import { type Caller, callerOf, drive, openSessions, startEcho } from './rig.js';

const KB = 1024;
const SMALL = new Uint8Array(64);

/** The median time of a step, with nothing else in flight. */
const stepMicros = (call: Caller, payload: Uint8Array, steps: number): Promise<number> =>
  medianMicros(steps, () => call(payload));

const visitors = (pool: HandlerPool): Caller[] =>
  Array.from({ length: 64 }, () => async (payload) => {
    await using session = await pool.open();
    await callerOf(session)(payload);
  });

async function* byHandlers(pools: HandlerPool[]): AsyncIterable<Comparison> {
  for (const size of [1, 2, 4, 8, 16]) pools.push(await startEcho(size));
  const name = (pool: HandlerPool): string => `${pool.limits.size} handlers`;
  const callers = await Promise.all(pools.map(async (pool) => callerOf(await pool.open())));
  yield await compare(
    { title: 'One 64-byte step, by the number of handlers', unit: 'microseconds' },
    pools.map((pool, i) => ({ name: name(pool), round: () => stepMicros(callers[i]!, SMALL, 3000) })),
  );
  const sessions = 3000;
  yield await compare(
    { title: 'Sessions opened, stepped once and closed, 64 at a time', unit: 'sessions/s', work: sessions },
    pools.map((pool) => ({ name: name(pool), round: () => drive(visitors(pool), sessions, SMALL) })),
  );
}

async function poolBytes(pool: HandlerPool): Promise<number> {
  const total = new BigInt64Array(new SharedArrayBuffer(8));
  await pool.broadcast(total);
  return Number(total[0]) + heldBytes();
}

async function* bySessions(pools: HandlerPool[]): AsyncIterable<Comparison> {
  const counts = [10, 1000, 100_000];
  const callers: Caller[] = [];
  for (const count of counts) {
    const pool = await startEcho(2);
    pools.push(pool);
    callers.push(callerOf((await openSessions(pool, count))[0]!));
  }
  yield await compare(
    { title: 'One 64-byte step, by the number of open sessions', unit: 'microseconds' },
    counts.map((count, i) => ({ name: `${count} sessions`, round: () => stepMicros(callers[i]!, SMALL, 3000) })),
  );
  for (const pool of pools.splice(0)) await pool.close();
  const idle: Contender[] = [];
  for (const count of counts.slice(1)) {
    const round = async (): Promise<number> => {
      await using pool = await startEcho(2);
      // So that the code that sessions run is not counted.
      await drive(visitors(pool), 3000, SMALL);
      const before = await poolBytes(pool);
      await openSessions(pool, count);
      return ((await poolBytes(pool)) - before) / count;
    };
    idle.push({ name: `${count} sessions`, round });
  }
  yield await compare({ title: 'An idle session, on all threads together', unit: 'bytes', rounds: 3 }, idle);
}

async function* byPayload(pools: HandlerPool[]): AsyncIterable<Comparison> {
  const pool = await startEcho(2);
  pools.push(pool);
  const call = callerOf(await pool.open());
  yield await compare(
    { title: 'One step, by the size of its payload and of its reply', unit: 'microseconds' },
    [64, 4 * KB, 64 * KB, KB * KB, 16 * KB * KB].map((bytes) => {
      const payload = new Uint8Array(bytes).fill(1);
      return {
        name: `${bytes} bytes`,
        round: () => stepMicros(call, payload, Math.min(2000, (128 * KB * KB) / bytes)),
      };
    }),
  );
}

export default async function* (): AsyncIterable<Comparison> {
  for (const part of [byHandlers, bySessions, byPayload]) {
    const pools: HandlerPool[] = [];
    try {
      yield* part(pools);
    } finally {
      await Promise.all(pools.map((pool) => pool.close()));
    }
  }
}
