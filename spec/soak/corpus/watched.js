// Serves sessions with a module of the corpus under `watch`, and prints the report: node watched.js URL SESSIONS FOLDER
import { HandlerPool } from 'sepal';
import { watch } from 'sepal/soak';

const SAMPLES = 24;
const CALLERS = 32;
const [url, sessions, folder] = process.argv.slice(2);
const { handler, serve } = await import(url);
const pool = await HandlerPool.start({ handler, size: 2 });
const watcher = watch(pool, { intervalMs: Infinity, report: folder, snapshots: folder });

for (let sample = 0; sample < SAMPLES; sample++) {
  await watcher.sample();
  let left = sessions / SAMPLES;
  const caller = async () => {
    while (left-- > 0) await serve(pool);
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
}
console.log(JSON.stringify(await watcher.stop()));
await pool.close();
