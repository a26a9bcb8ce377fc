import { setTimeout as sleep } from 'node:timers/promises';
import { noop, onAbort } from '../../async.js';
import { type Backoff, backoffMs } from '../../backoff.js';
import type { SepalError } from '../../errors.js';
import type { Span } from '../rules/routing.js';
import { isBusy, isFaulty } from './blame.js';
import type { Route } from './route.js';
import { findRoute, type RouteNeed, type RouteSettings, whyNoRoute } from './routes.js';

/** Called with true when a request begins to wait for its turn on busy nodes, and with false when it has it. */
export type WaitListener = (waiting: boolean) => void;

export const RETRY: Backoff = { firstMs: 50, maxMs: 2000 };

/** Opens sessions on these spans. If that fails, it notes the nodes that did in `failed`, and gives nothing. */
export type TryOpen = (spans: Span[], waits: boolean, failed: Map<string, SepalError>) => Promise<Route | undefined>;

/** Finds nodes for one chain: it plans routes, tries them, and waits for its turn or for missing blocks. */
export class RouteOpener {
  onWait: WaitListener | undefined;
  isWaiting = false;
  readonly #settings: RouteSettings;
  readonly #tryOpen: TryOpen;
  readonly #signal: AbortSignal;

  /** Whatever waits here rejects with the signal's reason. */
  constructor(settings: RouteSettings, tryOpen: TryOpen, signal: AbortSignal) {
    this.#settings = settings;
    this.#tryOpen = tryOpen;
    this.#signal = signal;
  }

  /** On nodes that have room now, or else in the line of those that are full. Only missing blocks have a time limit. */
  async open(need: () => RouteNeed, timeoutMs: number): Promise<Route> {
    for (let tries = 1; ; tries++) {
      const startMs = performance.now();
      try {
        const route = await this.#cover(need, timeoutMs, tries > 1);
        this.#setWaiting(false);
        return route;
      } catch (error) {
        // The signal's reason can be a 429 too.
        if (this.#signal.aborted || !isBusy(error as SepalError)) throw error;
        // Time in a node's line counts, so only refusals that come at once slow the asking.
        await this.wait(backoffMs(RETRY, tries) - (performance.now() - startMs));
      }
    }
  }

  /** One try, on nodes that have room now. */
  async openIfFree(need: RouteNeed): Promise<Route | undefined> {
    const spans = findRoute(this.#settings, need);
    return spans && this.#tryOpen(spans, false, new Map());
  }

  /** A pause that the caller hears of, as waiting for its turn. */
  wait(ms: number): Promise<void> {
    this.#setWaiting(true);
    return this.pause(Math.max(0, ms));
  }

  pause(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.#signal }).catch(noop);
  }

  #setWaiting(waiting: boolean): void {
    if (waiting === this.isWaiting || this.#signal.aborted) return;
    this.isWaiting = waiting;
    this.onWait?.(waiting);
  }

  /** Nodes that have not failed in this attempt come first. The rest are tried again only until the deadline. */
  async #cover(needNow: () => RouteNeed, timeoutMs: number, waits: boolean): Promise<Route> {
    const deadlineMs = performance.now() + timeoutMs;
    let failed = new Map<string, SepalError>();
    for (let refreshes = 0; ;) {
      this.#signal.throwIfAborted();
      const own = needNow();
      const need = { ...own, failed: new Map([...own.failed, ...failed]) };
      const spans = findRoute(this.#settings, need);
      const route = spans && (await this.#tryOpen(spans, waits, failed));
      if (route) return route;
      if (spans) continue;
      const busy = [...failed.values()].find(isBusy);
      if (busy) throw busy;
      if (refreshes > 0) {
        const error = whyNoRoute(this.#settings, need);
        // Waiting mends no faulty node.
        if (isFaulty(error) || performance.now() >= deadlineMs) throw error;
        await this.pause(backoffMs(RETRY, refreshes));
        failed = new Map();
      }
      // A node whose connection broke gets a second try, if the refresh finds it again.
      for (const [peerId, { code }] of failed) if (/^PEER_(LOST|UNREACHABLE)$/.test(code)) failed.delete(peerId);
      refreshes++;
      await this.#refresh();
    }
  }

  #refresh(): Promise<void> {
    this.#signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      const unwatch = onAbort(this.#signal, () => reject(this.#signal.reason));
      void this.#settings.directory.refresh().then(resolve, reject).finally(unwatch);
    });
  }
}
