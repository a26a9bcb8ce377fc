import type { Traffic } from '../../measure/probe/types.js';
import type { Findings } from '../../measure/record.js';
import { whole } from '../../report/text.js';

/** What the program has answered since this was made, as its probe counts it. */
export class Served {
  readonly #traffic: Traffic;
  readonly #before: Traffic;
  readonly #okStatuses: readonly number[];

  /** `traffic` is kept up to date by its owner. */
  constructor(traffic: Traffic, okStatuses: readonly number[]) {
    this.#traffic = traffic;
    this.#before = structuredClone(traffic);
    this.#okStatuses = okStatuses;
  }

  get requests(): number {
    return this.#traffic.requests - this.#before.requests;
  }

  get failed(): number {
    return this.#count(this.#badStatuses());
  }

  get mostlyFails(): boolean {
    return 2 * this.failed > this.requests;
  }

  /** For a load that does not tell which of its requests failed. */
  reportFailures(findings: Findings): void {
    if (this.failed === 0) return;
    const share = `${whole(this.failed)} of the ${whole(this.requests)} requests`;
    const message = `${share} failed, with status ${this.#badStatuses().join(', ')}`;
    findings.add(this.mostlyFails ? 'sessions-failed' : 'note', message, 'requests');
  }

  /** A server that sends every request to its login page has run little of its code. */
  reportRedirects(findings: Findings): void {
    const redirects = this.#count([301, 302, 303, 307, 308]);
    if (2 * redirects <= this.requests) return;
    const message = `${whole(redirects)} of the ${whole(this.requests)} requests got a redirect, which was not followed`;
    findings.add('note', message, 'redirects');
  }

  #badStatuses(): number[] {
    const isBad = (status: number): boolean => status >= 400 && !this.#okStatuses.includes(status);
    return Object.keys(this.#traffic.statuses).map(Number).filter(isBad);
  }

  #count(statuses: number[]): number {
    const total = (traffic: Traffic): number => statuses.reduce((sum, each) => sum + (traffic.statuses[each] ?? 0), 0);
    return total(this.#traffic) - total(this.#before);
  }
}
