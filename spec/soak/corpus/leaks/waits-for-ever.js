// Waits for something that never comes, and ignores `session.signal`.
const flushed = new Promise(() => {});

export default async function* (session) {
  try {
    for await (const step of session) yield step.payload;
  } finally {
    await flushed;
  }
}
