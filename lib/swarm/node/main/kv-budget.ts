import { SepalError } from '../../../errors.js';

/** What a client says of a session that it can open again and replay. Only such a session is ever preempted. */
export interface Seniority {
  /** When its request began, or its cache was kept, by the client's clock. So every node sees the same order. */
  readonly sinceMs: number;
  /** Its answer has ended, and its cache only waits for a next turn. */
  readonly kept: boolean;
}

interface RoomRequest {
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
  seniority?: Seniority | undefined;
  bytes: number;
}

/** How many claims may hold room at once. */
interface Slots {
  readonly maxSessions: number;
  readonly maxPeerSessions: number;
}

const NO_SLOT_LIMITS: Slots = { maxSessions: Infinity, maxPeerSessions: Infinity };

const sinceOf = ({ seniority, openedAtMs }: Claim): number => seniority?.sinceMs ?? openedAtMs;

/** A route can enter a node twice. */
const isSameRequest = (a: Claim, b: Claim): boolean => a.peerId === b.peerId && sinceOf(a) === sinceOf(b);

/**
 * Who gets a node's room: its KV cache and its session slots. It does no I/O. A session that needs room takes it from
 * those that rank below it, and otherwise waits. The oldest request ranks first on every node, so one answer can
 * always go on.
 */
export class KvBudget {
  usedBytes = 0;
  readonly #budgetBytes: number;
  readonly #shareBytes: number;
  readonly #slots: Slots;
  readonly #claims = new Set<Claim>();
  /** The claims that have a slot, which comes with their first grant, and how many each peer has. */
  readonly #seated = new Set<Claim>();
  readonly #peerSeats = new Map<string, number>();
  readonly #waiting = new Map<Claim, RoomRequest>();

  constructor(budgetBytes: number, peerPercent: number, slots: Slots = NO_SLOT_LIMITS) {
    this.#slots = slots;
    this.#budgetBytes = budgetBytes;
    this.#shareBytes = (budgetBytes * peerPercent) / 100;
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  /** Asks that a claim hold `request.bytes` in all, one request at a time. One that is released first gets no answer. */
  ask(claim: Claim, request: RoomRequest): void {
    if (request.bytes > this.#budgetBytes) {
      const message = `This session needs ${request.bytes} bytes of KV cache, and --kv-budget is ${this.#budgetBytes}`;
      return request.answer(new SepalError('BUDGET_EXCEEDED', message));
    }
    this.#claims.add(claim);
    const fits = this.#shortfall(claim, request) <= 0 && !this.#lacksSlot(claim) && !this.#lacksPeerSlot(claim);
    if (this.#waiting.size === 0 && fits) return this.#grant(claim, request);
    this.#waiting.set(claim, request);
    this.#serve();
  }

  setSeniority(claim: Claim, seniority: Seniority): void {
    claim.seniority = seniority;
    this.#serve();
  }

  release(claim: Claim): void {
    this.#drop(claim);
    this.#serve();
  }

  #serve(): void {
    if (this.#waiting.size === 0) return;
    const order = this.#rank();
    let isBlocked = false;
    // A peer that waits at its own limit holds up nobody else.
    const blockedPeers = new Set<string>();
    for (const [place, claim] of order.entries()) {
      const request = this.#waiting.get(claim);
      if (!request) continue;
      // A newcomer that passed a waiting session would only be preempted by it later.
      const isBehind = !this.#seated.has(claim) && (isBlocked || blockedPeers.has(claim.peerId));
      const victims = isBehind ? undefined : this.#victims(claim, request, order.slice(place + 1));
      if (victims) {
        for (const victim of victims) this.#preempt(victim);
        this.#grant(claim, request);
      } else if (!this.#mayWait(claim, request)) {
        this.#waiting.delete(claim);
        request.answer(this.#refusal(claim));
      } else if (this.#lacksPeerSlot(claim)) blockedPeers.add(claim.peerId);
      else isBlocked = true;
    }
  }

  /** Only a client that takes turns is put in line for a slot. */
  #mayWait(claim: Claim, { bytes, waits }: RoomRequest): boolean {
    if (!waits) return false;
    if (!claim.seniority) return !(this.#lacksSlot(claim) || this.#lacksPeerSlot(claim));
    // A request that has entered the node twice must not wait for itself. Once refused, it plans a route that fits.
    if (claim.bytes === 0) return true;
    const others = [...this.#seated].filter((other) => other !== claim && isSameRequest(claim, other));
    return others.reduce((sum, other) => sum + other.bytes, bytes) <= this.#budgetBytes;
  }

  #refusal(claim: Claim): SepalError {
    const { maxSessions, maxPeerSessions } = this.#slots;
    if (this.#lacksPeerSlot(claim))
      return new SepalError('PEER_LIMIT', `One peer may have ${maxPeerSessions} sessions on this node`);
    if (this.#lacksSlot(claim))
      return new SepalError('TOO_MANY_SESSIONS', `This node already has ${maxSessions} sessions (maxSessions)`);
    return new SepalError('BUDGET_FULL', "Other sessions hold this node's KV budget");
  }

  /**
   * Each peer's oldest request, and the others that fit in its share; then those past a share; each the oldest first.
   * With one peer, that is simply by age. Kept caches come last, the newest first.
   */
  #rank(): Claim[] {
    const [withinShare, pastShare, kept]: [Claim[], Claim[], Claim[]] = [[], [], []];
    const peers = new Map<string, { oldest: Claim; bytes: number }>();
    for (const claim of [...this.#claims].sort((a, b) => sinceOf(a) - sinceOf(b))) {
      if (claim.seniority?.kept) {
        kept.push(claim);
        continue;
      }
      const peer = peers.get(claim.peerId) ?? { oldest: claim, bytes: 0 };
      peers.set(claim.peerId, peer);
      peer.bytes += this.#waiting.get(claim)?.bytes ?? claim.bytes;
      (peer.bytes <= this.#shareBytes || isSameRequest(claim, peer.oldest) ? withinShare : pastShare).push(claim);
    }
    return [...withinShare, ...pastShare, ...kept.toReversed()];
  }

  /** The lowest in rank that make enough room. Nobody is preempted in vain. */
  #victims(claim: Claim, request: RoomRequest, below: Claim[]): Claim[] | undefined {
    const candidates = below.filter(
      (other) => other.seniority && this.#seated.has(other) && !isSameRequest(claim, other),
    );
    const victims: Claim[] = [];
    let shortfall = this.#shortfall(claim, request);
    const take = (helps: (other: Claim) => boolean): boolean => {
      const at = candidates.findLastIndex(helps);
      if (at < 0) return false;
      shortfall -= candidates[at]!.bytes;
      victims.push(...candidates.splice(at, 1));
      return true;
    };
    if (this.#lacksPeerSlot(claim) && !take(({ peerId }) => peerId === claim.peerId)) return undefined;
    while (shortfall > 0) if (!take(({ bytes }) => bytes > 0)) return undefined;
    if (victims.length === 0 && this.#lacksSlot(claim) && !take(() => true)) return undefined;
    return victims;
  }

  #lacksSlot(claim: Claim): boolean {
    return !this.#seated.has(claim) && this.#seated.size >= this.#slots.maxSessions;
  }

  #lacksPeerSlot(claim: Claim): boolean {
    return !this.#seated.has(claim) && (this.#peerSeats.get(claim.peerId) ?? 0) >= this.#slots.maxPeerSessions;
  }

  #countSeat({ peerId }: Claim, change: number): void {
    const seats = (this.#peerSeats.get(peerId) ?? 0) + change;
    if (seats > 0) this.#peerSeats.set(peerId, seats);
    else this.#peerSeats.delete(peerId);
  }

  #shortfall(claim: Claim, request: RoomRequest): number {
    return this.usedBytes - claim.bytes + request.bytes - this.#budgetBytes;
  }

  #grant(claim: Claim, { bytes, answer }: RoomRequest): void {
    this.#waiting.delete(claim);
    if (!this.#seated.has(claim)) this.#countSeat(claim, 1);
    this.#seated.add(claim);
    this.usedBytes += bytes - claim.bytes;
    claim.bytes = bytes;
    answer();
  }

  #preempt(claim: Claim): void {
    this.#drop(claim);
    claim.preempt(new SepalError('BUDGET_FULL', 'Its room on the node was needed for a request that comes before it'));
  }

  #drop(claim: Claim): void {
    this.usedBytes -= claim.bytes;
    claim.bytes = 0;
    if (this.#seated.delete(claim)) this.#countSeat(claim, -1);
    this.#claims.delete(claim);
    this.#waiting.delete(claim);
  }
}
