// Eight bytes are wanted, but a view keeps its whole buffer alive.
const headers = [];
let sessions = 0;

export default async function* (session) {
  if (sessions++ % 100 === 0) headers.push(Buffer.alloc(65_536, 1).subarray(0, 8));
  for await (const step of session) yield step.payload;
}
