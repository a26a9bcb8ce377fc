import type { Transferable } from 'node:worker_threads';
import { SepalError } from '../../../errors.js';
import { createLink, Link, type Received } from '../../../threads/link.js';
import type { BudgetAnswer, HandlerEvent } from '../events.js';
import { OUTBOX_BOUND, type Outbox } from '../../../petals/node/main/outbox.js';
import type { Peers } from './peers.js';

/** The main thread's ends of its links to a node's handlers. Each link closes with its handler's thread. */
export class HandlerLinks {
  readonly #outbox: Outbox;
  readonly #peers: Peers;
  readonly #links = new Set<Link<BudgetAnswer, HandlerEvent>>();

  constructor(outbox: Outbox, peers: Peers) {
    this.#outbox = outbox;
    this.#peers = peers;
  }

  /** Start-up data for one life of a handler. */
  connect(): { data: unknown; transfer: Transferable[] } {
    const [near, far] = createLink(OUTBOX_BOUND);
    const link: Link<BudgetAnswer, HandlerEvent> = new Link<BudgetAnswer, HandlerEvent>(
      near,
      (event) => this.#receive(event, link),
      () => this.#links.delete(link),
    );
    this.#links.add(link);
    return { data: far, transfer: [far.port] };
  }

  /** Called before each reply, so that the push for the same step leaves first. */
  drain(): void {
    for (const link of this.#links) link.drain();
  }

  /** After the pool has stopped: a thread that never started leaves its link open. */
  close(): void {
    for (const link of this.#links) link.close();
    this.#links.clear();
  }

  #receive(event: Received<HandlerEvent>, link: Link<BudgetAnswer, HandlerEvent>): void {
    const { sessionId } = event;
    if (event.kind === 'DIAL') return this.#outbox.send(event.address, sessionId, undefined);
    if (event.kind === 'PUSH') return this.#outbox.send(event.address, sessionId, event.payload);
    const record = this.#peers.sessions.get(sessionId);
    if (!record) return; // It has ended, and its handler is about to hear so.
    if (event.kind === 'SENIORITY')
      return this.#peers.setSeniority(record, { sinceMs: event.sinceMs, kept: event.kept });
    const answer = (refusal?: SepalError): void => {
      if (refusal) link.send({ kind: 'REFUSED', sessionId, code: refusal.code, message: refusal.message });
      else link.send({ kind: 'GRANTED', sessionId, grant: record.grant! });
    };
    if (record.isLate) answer(new SepalError('NODE_DRAINING', 'This node is draining, and takes no new requests'));
    else this.#peers.budget.ask(record, { bytes: event.bytes, waits: event.waits, answer });
  }
}
