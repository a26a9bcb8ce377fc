import { randomUUID } from 'node:crypto';
import { type Deferred, deferred, noop } from '../../async.js';

/** Gives a step to one server of the route. Only a step with a `stepId` is pushed on from there. */
export type Send = (server: number, hidden: Float32Array, stepId: string | undefined) => void;

/** A step that every server has answered. */
export interface Passed {
  /** The last server's output. */
  readonly hidden: Float32Array;
  /** For each server, whether it said that it ran a pushed copy. */
  readonly pushed: readonly boolean[];
}

interface Flight {
  readonly stepId: string | undefined;
  readonly values: number;
  /** Has an entry for each server that has answered. */
  readonly pushed: Map<number, boolean>;
  readonly passed: Deferred<Passed>;
  output?: Float32Array;
}

/**
 * Carries steps from each server of a route to the next. It does no I/O, and keeps a step only until all have answered.
 *
 * A server runs whatever has a new `step_id` in the order of arrival, and its replies name no step. So a push must not
 * be able to overtake: a step gets an id, and with that its pushes, only if no other is under way when it starts.
 */
export class Pipeline {
  readonly #servers: number;
  readonly #pushes: boolean;
  readonly #send: Send;
  /** The oldest first. */
  readonly #flights: Flight[] = [];

  constructor(servers: number, pushes: boolean, send: Send) {
    this.#servers = servers;
    this.#pushes = pushes;
    this.#send = send;
  }

  /** Steps finish in the order that they were submitted. The caller bounds how many are under way. */
  submit(hidden: Float32Array): Promise<Passed> {
    const stepId = this.#pushes && this.#flights.length === 0 ? randomUUID() : undefined;
    const passed = deferred<Passed>();
    passed.promise.catch(noop); // After `clear`, the caller hears only of the oldest.
    this.#flights.push({ stepId, values: hidden.length, pushed: new Map(), passed });
    this.#send(0, hidden, stepId);
    return passed.promise;
  }

  /** Throws if the server cannot owe this reply. */
  receive(server: number, hidden: Float32Array, wasPushed: boolean): void {
    const flight = this.#flights.find(({ pushed }) => !pushed.has(server));
    // A push can bring a server's reply here before that of the server before it.
    const hasInput = flight && (server === 0 || flight.stepId !== undefined || flight.pushed.has(server - 1));
    if (!hasInput) throw new Error('it answers a step that it was not given');
    if (hidden.length !== flight.values) throw new Error(`it has ${hidden.length} values, not ${flight.values}`);
    const { pushed, stepId, passed } = flight;
    pushed.set(server, wasPushed);
    if (server === this.#servers - 1) flight.output = hidden;
    else if (!pushed.has(server + 1)) this.#send(server + 1, hidden, stepId);
    if (pushed.size < this.#servers) return;
    this.#flights.shift();
    passed.resolve({ hidden: flight.output!, pushed: Array.from({ length: this.#servers }, (_, i) => pushed.get(i)!) });
  }

  /** The steps that are under way reject. */
  clear(reason: unknown): void {
    for (const { passed } of this.#flights.splice(0)) passed.reject(reason);
  }
}
