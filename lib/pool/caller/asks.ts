import { type Deferred, deferred } from '../../async.js';
import { SepalError } from '../../errors.js';

/** One session's asks that have no answer yet. Each is a step, so the bounds on steps cover them. */
export class Asks {
  readonly #byNumber = new Map<number, Deferred<unknown>>();
  #last = 0;

  /** The number that the next `add` will give. */
  get next(): number {
    return this.#last + 1;
  }

  get size(): number {
    return this.#byNumber.size;
  }

  add(): Promise<unknown> {
    const answer = deferred<unknown>();
    this.#byNumber.set(++this.#last, answer);
    return answer.promise;
  }

  answer(ask: number, reply: unknown): void {
    this.#take(ask)?.resolve(reply);
  }

  refuse(ask: number, id: string, why: 'silent' | 'duplicate'): void {
    const what = why === 'silent' ? 'yielded no reply during the step' : 'had already taken a step with this stepId';
    this.#take(ask)?.reject(new SepalError('NO_REPLY', `Session "${id}" ${what}`));
  }

  failAll(reason: () => SepalError): void {
    for (const ask of this.#byNumber.keys()) this.#take(ask)!.reject(reason());
  }

  #take(ask: number): Deferred<unknown> | undefined {
    const answer = this.#byNumber.get(ask);
    this.#byNumber.delete(ask);
    return answer;
  }
}
