// Grows with the clock, whatever the load.
const readings = [];
setInterval(() => readings.push(process.memoryUsage()), 2);

export default async function* (session) {
  for await (const step of session) yield step.payload;
}
