// Buffers that are kept. Most of their bytes are outside the JavaScript heap.
const recordings = [];

export default async function* (session) {
  recordings.push(Buffer.alloc(512, 1));
  for await (const step of session) yield step.payload;
}
