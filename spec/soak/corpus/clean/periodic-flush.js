// A sawtooth: it grows like a leak between flushes.
const FLUSH_AT = 2_500;
let batch = [];

export default async function* (session) {
  batch.push({ id: session.id, counts: new Array(32).fill(0) });
  if (batch.length >= FLUSH_AT) batch = [];
  for await (const step of session) yield step.payload;
}
