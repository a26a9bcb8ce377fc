import { HandlerPool, type Session } from 'sepal';

/** Sends a payload, and resolves when it has come back. */
export type Caller = (payload: unknown) => Promise<unknown>;

export const startEcho = (size: number): Promise<HandlerPool> =>
  HandlerPool.start({ handler: new URL('./echo.js', import.meta.url), size });

export async function openSessions(pool: HandlerPool, count: number): Promise<Session[]> {
  const sessions: Session[] = [];
  while (sessions.length < count) {
    const opening = Array.from({ length: Math.min(256, count - sessions.length) }, () => pool.open());
    sessions.push(...(await Promise.all(opening)));
  }
  return sessions;
}

export function callerOf(session: Session): Caller {
  const replies = session[Symbol.asyncIterator]();
  return async (payload) => {
    await session.send(payload as Uint8Array);
    return replies.next();
  };
}

export const askerOf =
  (session: Session): Caller =>
  (payload) =>
    session.ask(payload as Uint8Array);

/** Each caller waits for one reply before it sends again, until `steps` have been made between them. */
export async function drive(callers: readonly Caller[], steps: number, payload: unknown): Promise<void> {
  let left = steps;
  await Promise.all(
    callers.map(async (call) => {
      while (left-- > 0) await call(payload);
    }),
  );
}
