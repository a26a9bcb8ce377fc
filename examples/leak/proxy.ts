// A handler that passes each step to an HTTP backend. workload.ts soaks it.
import type { HandlerSession } from 'sepal';

let backend: string;

export function setup(data: { url: string }): void {
  backend = data.url;
}

export default async function* (session: HandlerSession): AsyncIterable<string> {
  for await (const { payload, signal } of session) {
    const response = await fetch(backend, { method: 'POST', body: payload, signal });
    yield await response.text();
  }
}
