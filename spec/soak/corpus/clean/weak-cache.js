// Never deletes an entry, but holds its keys and values weakly.
const notes = new WeakMap();
const byId = new Map();
const registry = new FinalizationRegistry((id) => byId.delete(id));

export default async function* (session) {
  const note = new Array(32).fill(0);
  notes.set(session, note);
  byId.set(session.id, new WeakRef(note));
  registry.register(note, session.id);
  for await (const step of session) yield step.payload;
}
