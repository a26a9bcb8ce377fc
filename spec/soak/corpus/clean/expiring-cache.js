// Each entry has a timer that removes it, so what is held follows the recent load.
const recent = new Map();

export default async function* (session) {
  recent.set(session.id, new Array(32).fill(0));
  setTimeout(() => recent.delete(session.id), 1_000);
  for await (const step of session) yield step.payload;
}
