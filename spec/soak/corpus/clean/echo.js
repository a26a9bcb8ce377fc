// Keeps nothing.
export default async function* (session) {
  for await (const step of session) yield step.payload;
}
