import type { MessagePort } from 'node:worker_threads';
import { type Endpoint, releaseProxy, type Remote, wrap } from 'comlink';
import { deferred } from '../async.js';
import { SepalError } from '../errors.js';
import { type PackedError, unpackError } from './clone.js';
import { notCloneable, sendable } from './sendable.js';

/** An error travels as an answer, because comlink would drop its code and cause. */
export type Answer = { value: unknown } | { error: PackedError };

/** What a thread exposes through comlink. */
export interface ThreadApi {
  start(): Promise<Answer>;
  probe(url: string, name: string, args: unknown[]): Promise<Answer>;
  readonly control: Record<string, (...args: unknown[]) => Promise<Answer>>;
}

/** The methods of `Control`, as another thread calls them. */
export type ControlCalls<Control> = {
  readonly [Name in keyof Control]: Control[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

/** An object with a method of every name, except `then`: that would make it pass for a promise. */
export function anyMethods<Methods>(make: (name: string) => (...args: unknown[]) => unknown): Methods {
  const get = (_: object, name: string | symbol): unknown =>
    typeof name === 'string' && name !== 'then' ? make(name) : undefined;
  return new Proxy({}, { get }) as Methods;
}

/** The main thread's end of comlink, for one thread. It owns the port. */
export class ControlPort<Control> {
  readonly calls = anyMethods<ControlCalls<Control>>(
    (name) =>
      (...args) =>
        this.ask(async (api) => api.control[name]!(...args.map((value) => sendable('An argument', value).value))),
  );
  readonly #port: MessagePort;
  readonly #api: ThreadApi;
  /** Rejects each call in flight; comlink never would. */
  readonly #pending = new Set<(error: SepalError) => void>();
  #closedBy: SepalError | undefined;

  constructor(port: MessagePort) {
    this.#port = port;
    this.#api = wrap<ThreadApi>(port as unknown as Endpoint) as unknown as ThreadApi;
  }

  get pending(): number {
    return this.#pending.size;
  }

  ask<Result>(request: (api: ThreadApi) => Promise<Answer>): Promise<Result> {
    if (this.#closedBy) return Promise.reject(this.#closedBy);
    const { promise, resolve, reject } = deferred<Result>();
    this.#pending.add(reject);
    request(this.#api).then(
      (answer) => {
        this.#pending.delete(reject);
        if ('error' in answer) reject(unpackError(answer.error));
        else resolve(answer.value as Result);
      },
      (error: unknown) => {
        this.#pending.delete(reject);
        reject(error instanceof SepalError ? error : notCloneable('A call or its answer', error));
      },
    );
    return promise;
  }

  /** Call it once. Calls in flight, and all later ones, reject with `reason`. */
  close(reason: SepalError): void {
    this.#closedBy = reason;
    this.#port.close();
    // Otherwise comlink's registry keeps the port, its unanswered calls and, through them, the thread for ever.
    (this.#api as unknown as Remote<ThreadApi>)[releaseProxy]();
    for (const reject of this.#pending) reject(reason);
    this.#pending.clear();
  }
}
