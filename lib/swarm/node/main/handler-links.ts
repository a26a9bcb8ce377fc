import type { Transferable } from 'node:worker_threads';
import { SepalError } from '../../../errors.js';
import { createLink, Link } from '../../../threads/link.js';
import type { BudgetAnswer, BudgetRequest } from '../events.js';
import type { Peers } from './peers.js';

/** The main thread's ends of its links to a node's handlers. Each link closes with its handler's thread. */
export class HandlerLinks {
  readonly #peers: Peers;
  readonly #links = new Set<Link<BudgetAnswer, BudgetRequest>>();

  constructor(peers: Peers) {
    this.#peers = peers;
  }

  /** Start-up data for one life of a handler. */
  connect(): { data: unknown; transfer: Transferable[] } {
    const [near, far] = createLink({ entries: 1, bytes: 1 }); // Nothing is charged to it.
    const link: Link<BudgetAnswer, BudgetRequest> = new Link<BudgetAnswer, BudgetRequest>(
      near,
      (event) => this.#receive(event, link),
      () => this.#links.delete(link),
    );
    this.#links.add(link);
    return { data: far, transfer: [far.port] };
  }

  /** After the pool has stopped: a thread that never started leaves its link open. */
  close(): void {
    for (const link of this.#links) link.close();
    this.#links.clear();
  }

  #receive(event: BudgetRequest, link: Link<BudgetAnswer, BudgetRequest>): void {
    const { sessionId } = event;
    const record = this.#peers.sessions.get(sessionId);
    if (!record) return; // It has ended, and its handler is about to hear so.
    const answer = (refusal?: SepalError): void => {
      if (refusal) link.send({ kind: 'REFUSED', sessionId, code: refusal.code, message: refusal.message });
      else link.send({ kind: 'GRANTED', sessionId, grant: record.grant!, originalGrant: record.originalGrant });
    };
    if (record.isLate) answer(new SepalError('NODE_DRAINING', 'This node is draining, and takes no new requests'));
    else this.#peers.budget.ask(record, { bytes: event.bytes, waits: event.waits, answer });
  }
}
