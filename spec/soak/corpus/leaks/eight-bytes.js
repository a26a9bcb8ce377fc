// Eight bytes for each session, and no new object: only the backing store of the array grows, in jumps.
const startTimes = [];

export default async function* (session) {
  startTimes.push(performance.now());
  for await (const step of session) yield step.payload;
}
