import { SepalError } from '../../errors.js';

/** What a client says of a session that it can open again and replay. Only such a session is ever preempted. */
export interface Standing {
  /** When its request began, or its cache was kept, by the client's clock. So every node sees the same order. */
  readonly sinceMs: number;
  /** Its answer has ended, and its cache only waits for a next turn. */
  readonly kept: boolean;
}

interface Wish {
  readonly bytes: number;
  readonly waits: boolean;
  readonly answer: (refusal?: SepalError) => void;
}

/** One session's part of the budget. */
export interface Claim {
  readonly peerId: string;
  /** Ends the session. Its bytes count as free from then on. */
  readonly preempt: (reason: SepalError) => void;
  readonly openedAtMs: number;
  standing?: Standing | undefined;
  bytes: number;
}

const sinceOf = ({ standing, openedAtMs }: Claim): number => standing?.sinceMs ?? openedAtMs;

/** A route can enter a node twice. */
const isSameRequest = (a: Claim, b: Claim): boolean => a.peerId === b.peerId && sinceOf(a) === sinceOf(b);

/**
 * Who gets a node's KV cache. It does no I/O. A session that needs room takes it from those that rank below it, and
 * otherwise waits. The oldest request ranks first on every node, so one answer can always go on.
 */
export class KvBudget {
  usedBytes = 0;
  readonly #budgetBytes: number;
  readonly #shareBytes: number;
  readonly #claims = new Set<Claim>();
  readonly #wishes = new Map<Claim, Wish>();

  constructor(budgetBytes: number, peerPercent: number) {
    this.#budgetBytes = budgetBytes;
    this.#shareBytes = (budgetBytes * peerPercent) / 100;
  }

  get waiting(): number {
    return this.#wishes.size;
  }

  /** Asks that a claim hold `wish.bytes` in all, one wish at a time. One that is released first gets no answer. */
  ask(claim: Claim, wish: Wish): void {
    if (wish.bytes > this.#budgetBytes) {
      const message = `This session needs ${wish.bytes} bytes of KV cache, and --kv-budget is ${this.#budgetBytes}`;
      return wish.answer(new SepalError('BUDGET_EXCEEDED', message));
    }
    this.#claims.add(claim);
    if (this.#wishes.size === 0 && this.#shortfall(claim, wish) <= 0) return this.#grant(claim, wish);
    this.#wishes.set(claim, wish);
    this.#serve();
  }

  setStanding(claim: Claim, standing: Standing): void {
    claim.standing = standing;
    this.#serve();
  }

  release(claim: Claim): void {
    this.#drop(claim);
    this.#serve();
  }

  #serve(): void {
    if (this.#wishes.size === 0) return;
    const order = this.#rank();
    let isBlocked = false;
    for (const [place, claim] of order.entries()) {
      const wish = this.#wishes.get(claim);
      if (!wish) continue;
      // A newcomer that passed a waiting session would only be preempted by it later.
      const victims = isBlocked && claim.bytes === 0 ? undefined : this.#victims(claim, wish, order.slice(place + 1));
      if (victims) {
        for (const victim of victims) this.#preempt(victim);
        this.#grant(claim, wish);
      } else if (wish.waits) isBlocked = true;
      else {
        this.#wishes.delete(claim);
        wish.answer(new SepalError('BUDGET_FULL', "Other sessions hold this node's KV budget"));
      }
    }
  }

  /**
   * Each peer's oldest request, and the others that fit in its share; then those past a share; each the oldest first.
   * With one peer, that is simply by age. Kept caches come last, the newest first.
   */
  #rank(): Claim[] {
    const [withinShare, pastShare, kept]: [Claim[], Claim[], Claim[]] = [[], [], []];
    const peers = new Map<string, { oldest: Claim; bytes: number }>();
    for (const claim of [...this.#claims].sort((a, b) => sinceOf(a) - sinceOf(b))) {
      if (claim.standing?.kept) {
        kept.push(claim);
        continue;
      }
      const peer = peers.get(claim.peerId) ?? { oldest: claim, bytes: 0 };
      peers.set(claim.peerId, peer);
      peer.bytes += this.#wishes.get(claim)?.bytes ?? claim.bytes;
      (peer.bytes <= this.#shareBytes || isSameRequest(claim, peer.oldest) ? withinShare : pastShare).push(claim);
    }
    return [...withinShare, ...pastShare, ...kept.toReversed()];
  }

  /** The lowest in rank that make enough room. Nobody is preempted in vain. */
  #victims(claim: Claim, wish: Wish, below: Claim[]): Claim[] | undefined {
    const victims: Claim[] = [];
    for (let shortfall = this.#shortfall(claim, wish); shortfall > 0;) {
      const other = below.pop();
      if (!other) return undefined;
      if (!other.standing || other.bytes === 0 || isSameRequest(claim, other)) continue;
      victims.push(other);
      shortfall -= other.bytes;
    }
    return victims;
  }

  #shortfall(claim: Claim, wish: Wish): number {
    return this.usedBytes - claim.bytes + wish.bytes - this.#budgetBytes;
  }

  #grant(claim: Claim, { bytes, answer }: Wish): void {
    this.#wishes.delete(claim);
    this.usedBytes += bytes - claim.bytes;
    claim.bytes = bytes;
    answer();
  }

  #preempt(claim: Claim): void {
    this.#drop(claim);
    claim.preempt(new SepalError('BUDGET_FULL', 'Its KV cache was needed for a request that comes before it'));
  }

  #drop(claim: Claim): void {
    this.usedBytes -= claim.bytes;
    claim.bytes = 0;
    this.#claims.delete(claim);
    this.#wishes.delete(claim);
  }
}
