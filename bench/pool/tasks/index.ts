// Tasks through an echo processor with default options, beside the last release.
import type { Session } from 'sepal';
import { compare, type Comparison } from '../../compare.js';
import { type Build, releaseBuild, thisBuild } from '../../release.js';
import { openSessions } from '../rig.js';
import type { Order } from './handler.js';

const HANDLERS = 2;
const SESSIONS = 64;
/** Too few to fill a batch. */
const FEW_SESSIONS = 4;
const TASKS = 32_000;
const TOGETHER = 32;

interface Side extends AsyncDisposable {
  readonly name: string;
  readonly sessions: Session[];
}

async function start(build: Build): Promise<Side> {
  const { HandlerPool } = await build.import('sepal');
  const pool = await HandlerPool.start({
    handler: new URL('./handler.js', import.meta.url),
    size: HANDLERS,
    processor: { module: new URL('./processor.js', import.meta.url) },
  });
  return { name: build.name, sessions: await openSessions(pool, SESSIONS), [Symbol.asyncDispose]: () => pool.close() };
}

async function ask(session: Session, order: Order): Promise<number> {
  await session.send(JSON.stringify(order));
  const reply = await session[Symbol.asyncIterator]().next();
  if (reply.done) throw new Error('A session ended without a reply');
  return Number(new TextDecoder().decode(reply.value));
}

export default async function* (): AsyncIterable<Comparison> {
  await using release = await start(releaseBuild());
  await using checkout = await start(thisBuild());
  const sides = [release, checkout];

  const idle: Order = { input: 'string', tasks: 2000, timed: true };
  yield await compare(
    { title: 'One session.run and its result, idle', unit: 'microseconds', rounds: 9 },
    sides.map(({ name, sessions }) => ({ name, round: () => ask(sessions[0]!, idle) })),
  );

  const loads = [
    [FEW_SESSIONS, 'string'],
    [SESSIONS, 'string'],
    [SESSIONS, 'object'],
  ] as const;
  for (const [count, input] of loads) {
    const busy: Order = { input, tasks: TASKS / count };
    const title = `Tasks with a small ${input}, from ${count} sessions on ${HANDLERS} handlers`;
    yield await compare(
      { title, unit: 'tasks/s', work: TASKS, rounds: 9 },
      sides.map(({ name, sessions }) => ({
        name,
        round: async () => void (await Promise.all(sessions.slice(0, count).map((session) => ask(session, busy)))),
      })),
    );
  }

  const grouped: Order = { input: 'string', tasks: 200 * TOGETHER, together: TOGETHER };
  const title = `Promise.all over ${TOGETHER} tasks of one session`;
  yield await compare(
    { title, unit: 'tasks/s', work: grouped.tasks, rounds: 9 },
    sides.map(({ name, sessions }) => ({ name, round: async () => void (await ask(sessions[0]!, grouped)) })),
  );
}
