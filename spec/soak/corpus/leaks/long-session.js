// Grows with each step. Only a long session shows it, because the end of one frees it.

export default async function* (session) {
  const history = [];
  for await (const step of session) {
    history.push({ bytes: step.payload.length });
    yield step.payload;
  }
}
