import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { writeHeapSnapshot } from 'node:v8';
import { HandlerPool } from 'sepal';

const V8 = new URL('node:v8');

export const fixture = (name) => new URL(`./fixtures/${name}`, import.meta.url);

/** Returns a function that gives a folder, which lasts as long as the suite. */
export function useFolder() {
  let folder;
  before(() => (folder = mkdtempSync(join(tmpdir(), 'sepal-heap-'))));
  after(() => rmSync(folder, { recursive: true }));
  return () => folder;
}

export function assertBlames(suspect, file, variable) {
  assert.deepEqual([suspect?.variable, suspect?.file], [variable, fileURLToPath(file)], JSON.stringify(suspect));
  const declaration = new RegExp(`(const|let|class|function) ${variable}\\b`);
  assert.match(readFileSync(file, 'utf8').split('\n')[suspect.line - 1], declaration);
}

async function runSession(pool, abort) {
  const session = await pool.open();
  await session.send(session.id); // No two are alike, so that a cache of answers grows.
  await session[Symbol.asyncIterator]().next();
  if (abort) session.abort();
  else session.close().catch(() => {}); // A handler that waits for ever never lets it settle.
}

async function runSteps(session, count) {
  const replies = session[Symbol.asyncIterator]();
  for (let step = 0; step < count; step++) await Promise.all([session.send('step'), replies.next()]);
}

/** Each of these returns a function that does so many units of work. */
const LOADS = {
  churn: (pool) => async (count) => {
    for (let done = 0; done < count; done += 50) {
      await Promise.all(Array.from({ length: 50 }, (_, index) => runSession(pool, index % 4 === 0)));
    }
  },
  watch: (pool, server) => async (count) => {
    for (let done = 0; done < count; done++) await server.serve(pool);
  },
  // Each round replaces the sessions in flight with more of them, and older ones.
  'in-flight': (pool) => {
    let sessions = [];
    return async (count) => {
      for (const session of sessions) session.abort();
      sessions = await Promise.all(Array.from({ length: count / 40 }, () => pool.open()));
      await Promise.all(sessions.map((session) => runSteps(session, count / 20)));
    };
  },
  // One session lasts, and the others in flight are replaced.
  mixed: (pool) => {
    const [long, short] = [LOADS['long-session'](pool), []];
    return async (count) => {
      for (const session of short.splice(0)) session.abort();
      short.push(...(await Promise.all(Array.from({ length: 30 }, () => pool.open()))));
      await Promise.all([long(count / 4), ...short.map((session) => runSteps(session, 200))]);
    };
  },
  'long-session': (pool) => {
    const opened = pool.open();
    return async (count) => runSteps(await opened, count);
  },
};

/** Two snapshots of a handler's thread, or for `watch` of this one, with `work` sessions or steps between them. */
export async function snapshotsOf(module, folder, { needs, work = 1_000 } = {}) {
  const server = needs === 'watch' ? await import(module) : undefined;
  const handler = server?.handler ?? module;
  const pool = await HandlerPool.start({ handler, size: 1, zombieAfterMs: Infinity, freezeTimeoutMs: Infinity });
  try {
    const [thread] = pool.supervisors()[0].threads;
    const load = (LOADS[needs] ?? LOADS.churn)(pool, server);
    const files = [];
    for (const [name, count] of Object.entries({ before: work / 2, after: work })) {
      await load(count);
      await pool.stats(); // It follows the last session's end to the thread.
      const file = join(folder, `${name}.heapsnapshot`);
      files.push(server ? writeHeapSnapshot(file) : await thread.probe(V8, 'writeHeapSnapshot', file));
    }
    return files;
  } finally {
    await pool.destroy();
  }
}
