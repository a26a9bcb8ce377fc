import { SepalError, show } from '../errors.js';
import type { RouteEntry } from '../swarm/client/counts.js';
import type { Answer } from './answer.js';

/** A stop can cross its answer's end, or be repeated, so the ids of this many are remembered. */
const MAX_ENDED_IDS = 2048;

/** The answers under way, and the ids by which their callers can stop them. It does no I/O. */
export class Answers {
  /** Of the last answer that had one. */
  lastRoute: RouteEntry[] = [];
  readonly #live = new Map<Answer, string[]>();
  /** The oldest first. */
  readonly #ended = new Set<string>();

  get all(): Answer[] {
    return [...this.#live.keys()];
  }

  get rememberedIds(): number {
    return this.#ended.size;
  }

  /** `alias` is an id that the caller chose, for a request that tells its own only at the end. */
  add(answer: Answer, alias: string | undefined): void {
    const ids = alias === undefined ? [answer.id] : [answer.id, alias];
    this.#live.set(
      answer,
      ids.map((id) => `${answer.caller} ${id}`),
    );
  }

  remove(answer: Answer): void {
    for (const name of this.#live.get(answer)!) {
      this.#ended.delete(name);
      this.#ended.add(name);
      if (this.#ended.size > MAX_ENDED_IDS) this.#ended.delete(this.#ended.values().next().value!);
    }
    this.#live.delete(answer);
    const { route } = answer.progress;
    if (route.length > 0) this.lastRoute = route;
  }

  /** Another caller's request is as unknown as one that never was. */
  stop(caller: number, id: string): void {
    const name = `${caller} ${id}`;
    const found = [...this.#live].filter(([, names]) => names.includes(name));
    if (found.length === 0 && !this.#ended.has(name))
      throw new SepalError('NOT_FOUND', `There is no request ${show(id)}`);
    for (const [answer] of found) answer.stop();
  }
}
