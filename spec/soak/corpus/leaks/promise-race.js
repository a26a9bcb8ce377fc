// Each race leaves a reaction on the promise that never settles.
const stopped = new Promise(() => {});

export default async function* (session) {
  await Promise.race([stopped, Promise.resolve()]);
  for await (const step of session) yield step.payload;
}
