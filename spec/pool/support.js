import assert from 'node:assert/strict';
import { MessageChannel } from 'node:worker_threads';
import { HandlerPool } from 'sepal';
import { until } from '../support/until.js';

export const scripted = new URL('./fixtures/scripted.js', import.meta.url);
export const identity = new URL('./fixtures/identity.js', import.meta.url);
export const text = (bytes) => Buffer.from(bytes).toString();
export const inline = (source) => new URL(`data:text/javascript,${encodeURIComponent(source)}`);

/** Returns a function that starts pools on the scripted handler. They are destroyed after each spec. */
export function usePools() {
  const pools = [];
  afterEach(() => Promise.all(pools.splice(0).map((pool) => pool.destroy())));
  return async (options) => {
    const seen = { reports: [], warnings: [], errors: [], exits: [] };
    const handlerData = () => {
      const { port1, port2 } = new MessageChannel();
      port1.on('message', (report) => seen.reports.push(report));
      return { data: port2, transfer: [port2] };
    };
    const pool = await HandlerPool.start({ handler: scripted, size: 2, handlerData, ...options });
    pools.push(pool);
    pool.on('warning', (warning) => seen.warnings.push(warning));
    pool.on('sessionError', (error, id) => seen.errors.push([id, error.code]));
    pool.on('threadExit', (thread, reason) => seen.exits.push([thread.index, reason.code]));
    const open = (script, settings, rest) => pool.open({ metadata: { script, ...settings }, ...rest });
    return { pool, open, ...seen };
  };
}

export async function readAll(session) {
  const replies = [];
  for await (const reply of session) replies.push(text(reply));
  return replies;
}

export const next = async (session) => text((await session[Symbol.asyncIterator]().next()).value);

export async function ask(session, payload, options) {
  await session.send(payload, options);
  return next(session);
}

/** Has a `pusher` session make these pushes at once, and returns their outcomes. */
export const pushFrom = async (session, ...pushes) => JSON.parse(await ask(session, JSON.stringify(pushes)));

export const cell = () => new Int32Array(new SharedArrayBuffer(4));

export function openGate(gate) {
  Atomics.store(gate, 0, 1);
  Atomics.notify(gate, 0);
}

export const block = (ms) => Atomics.wait(cell(), 0, 0, ms);

export async function assertAtRest(pool) {
  let held;
  const empty = async () => {
    const { gauges, scheduler } = await pool.stats();
    held = Object.entries({ ...gauges, ...scheduler?.gauges }).filter(([, value]) => value !== 0);
    return held.length === 0;
  };
  await until(empty, 'the gauges').catch(() => assert.deepEqual(held, []));
  const { sent, outcomes, invalid, pending } = (await pool.stats()).pushes;
  assert.equal(pending, 0);
  assert.equal(
    sent,
    Object.values(outcomes).reduce((sum, count) => sum + count, invalid),
  );
}

export const COUNT = { do: 'count' };

/** As `usePools`, on the handler of values. `eventsOf` lists what the handler has reported of one session. */
export function useValuePools() {
  const start = usePools();
  return async (options) => {
    const handler = new URL('./fixtures/values.js', import.meta.url);
    const started = await start({ handler, messages: 'values', ...options });
    const eventsOf = (id) => started.reports.filter((report) => report.id === id).map(({ event }) => event);
    const reported = (id, event) => until(() => eventsOf(id).includes(event), `"${event}" of ${id}`);
    return { ...started, eventsOf, reported };
  };
}

/** The next `count` replies, or all that are left. It does not leave the loop. */
export async function take(session, count = Infinity) {
  const [loop, replies] = [session[Symbol.asyncIterator](), []];
  for (let next; replies.length < count && !(next = await loop.next()).done;) replies.push(next.value);
  return replies;
}

export const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i);
