import type { PredictContext } from 'sepal';

let url: string;

export function setup(data: { url: string }): void {
  url = data.url;
}

/** The server takes one prompt at a time, so the pool sets `maxBatchSize` to 1. */
export default async function ([prompt]: string[], { tasks }: PredictContext): Promise<unknown[]> {
  const task = tasks[0]!;
  // The signal aborts the request when the task's caller has gone.
  const response = await fetch(url, { method: 'POST', body: prompt, signal: task.signal });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  for await (const chunk of response.body!) await task.emit(chunk);
  return [undefined];
}
