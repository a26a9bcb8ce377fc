// A Map entry that is deleted only on a clean end: an abort makes the loop throw.
const active = new Map();

export default async function* (session) {
  active.set(session.id, Date.now());
  for await (const step of session) yield step.payload;
  active.delete(session.id);
}
