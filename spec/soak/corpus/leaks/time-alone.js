// Grows with the clock, whatever the load.
const readings = [];
const startMs = performance.now();
// It catches up, because a server under load runs its timers late.
setInterval(() => {
  while (readings.length < (performance.now() - startMs) / 2) readings.push({ heap: 0.5, external: 0.5, rss: 0.5 });
}, 2);

export default async function* (session) {
  for await (const step of session) yield step.payload;
}
