// For the main thread of a server under `watch`: a manager that keeps the queues of sessions that have ended.
class Manager {
  queues = new Map();

  queueOf(id) {
    if (!this.queues.has(id)) this.queues.set(id, []);
    return this.queues.get(id);
  }
}

const manager = new Manager();

/** The pool's handler, which is not at fault. */
export const handler = new URL('../clean/echo.js', import.meta.url);

/** Serves one session, and returns its replies. */
export async function serve(pool, payload = 'step') {
  const session = await pool.open();
  const queue = manager.queueOf(session.id);
  await session.send(payload);
  await session.close();
  for await (const reply of session) queue.push(reply);
  return queue.splice(0);
}
