// Grows like a leak until it is full, then drops the oldest entry for each new one.
const MAX_ENTRIES = 2_000;
const cache = new Map();

export default async function* (session) {
  cache.set(session.id, new Array(32).fill(0));
  if (cache.size > MAX_ENTRIES) cache.delete(cache.keys().next().value);
  for await (const step of session) yield step.payload;
}
