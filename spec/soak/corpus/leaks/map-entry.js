// A Map entry that is never deleted.
const openedAt = new Map();

export default async function* (session) {
  openedAt.set(session.id, Date.now());
  for await (const step of session) yield step.payload;
}
