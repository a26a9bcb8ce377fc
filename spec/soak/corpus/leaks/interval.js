// An interval that is never cleared.
const HOUR_MS = 3_600_000;

export default async function* (session) {
  setInterval(function keepAlive() {}, HOUR_MS);
  for await (const step of session) yield step.payload;
}
