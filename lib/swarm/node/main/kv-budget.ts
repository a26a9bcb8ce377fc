import { SepalError } from '../../../errors.js';
import { GrantTable } from '../../../model/blocks/grants.js';
import type { Seniority } from '../../seniority.js';

/** What a session asks for. */
interface Need {
  /** In all, with what it has. */
  readonly bytes: number;
  readonly waits: boolean;
  readonly answer: (refusal?: SepalError) => void;
}

/** The part of a session's record that the budget uses. */
export interface Claim {
  readonly peerId: string;
  /** Ends the session. Its bytes count as free from then on. */
  readonly preempt: (reason: SepalError) => void;
  readonly openedAtMs: number;
  seniority?: Seniority | undefined;
  /** Its id in the table of grants. A session that has one has a slot. */
  grant?: number | undefined;
  /** The grant of the session that it opens as a copy of. It does not preempt that one to get its first room. */
  originalGrant?: number | undefined;
  /** What it is waiting for. */
  need?: Need | undefined;
}

interface BudgetLimits {
  readonly kvBudgetBytes: number;
  readonly maxPeerKvPercent: number;
  /** These two count slots. */
  readonly maxSessions: number;
  readonly maxPeerSessions: number;
}

const hasSlot = ({ grant }: Claim): boolean => grant !== undefined;

const sinceOf = ({ seniority, openedAtMs }: Claim): number => seniority?.sinceMs ?? openedAtMs;

/** A route can enter a node twice. */
const isSameRequest = (a: Claim, b: Claim): boolean => a.peerId === b.peerId && sinceOf(a) === sinceOf(b);

/**
 * Who gets a node's room: its KV cache and its session slots. It does no I/O. A session that needs room takes it from
 * those that rank below it, and otherwise waits. The oldest request ranks first on every node, so one answer can
 * always go on.
 */
export class KvBudget {
  /** The one place where a session's bytes are booked. Handlers and the processor read it. */
  readonly grants: GrantTable;
  readonly #limits: BudgetLimits;
  readonly #claims = new Set<Claim>();
  /** How many slots each peer has. */
  readonly #peerSlots = new Map<string, number>();
  #waiting = 0;

  constructor(limits: BudgetLimits) {
    this.#limits = limits;
    this.grants = new GrantTable(limits.maxSessions);
  }

  get usedBytes(): number {
    return this.grants.totalBytes;
  }

  get waiting(): number {
    return this.#waiting;
  }

  bytesOf({ grant }: Claim): number {
    return this.grants.bytesOf(grant) ?? 0;
  }

  /** A claim has one need at a time. It gets no answer if the claim is released first. */
  ask(claim: Claim, need: Need): void {
    if (need.bytes > this.#limits.kvBudgetBytes) {
      const message = `This session needs ${need.bytes} bytes of KV cache, and --kv-budget is ${this.#limits.kvBudgetBytes}`;
      return need.answer(new SepalError('BUDGET_EXCEEDED', message));
    }
    this.#claims.add(claim);
    const fits = this.#shortfall(claim, need) <= 0 && !this.#lacksSlot(claim) && !this.#lacksPeerSlot(claim);
    if (this.#waiting === 0 && fits) return this.#grant(claim, need);
    this.#setNeed(claim, need);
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
    if (this.#waiting === 0) return;
    const order = this.#rank();
    let isBlocked = false;
    // A peer that waits at its own limit holds up nobody else.
    const blockedPeers = new Set<string>();
    for (const [place, claim] of order.entries()) {
      const { need } = claim;
      if (!need) continue;
      // A newcomer that passed a waiting session would only be preempted by it later.
      const isBehind = !hasSlot(claim) && (isBlocked || blockedPeers.has(claim.peerId));
      const victims = isBehind ? undefined : this.#victims(claim, need, order.slice(place + 1));
      if (victims) {
        for (const victim of victims) this.#preempt(victim);
        this.#grant(claim, need);
      } else if (!this.#mayWait(claim, need)) {
        this.#setNeed(claim, undefined);
        need.answer(this.#refusal(claim));
      } else if (this.#lacksPeerSlot(claim)) blockedPeers.add(claim.peerId);
      else isBlocked = true;
    }
  }

  /** A session waits for a slot only if it has a seniority, because its client then knows how to wait. */
  #mayWait(claim: Claim, { bytes, waits }: Need): boolean {
    if (!waits) return false;
    if (!claim.seniority) return !(this.#lacksSlot(claim) || this.#lacksPeerSlot(claim));
    // A request that has entered the node twice must not wait for itself. Once refused, it plans a route that fits.
    if (this.bytesOf(claim) === 0) return true;
    const others = [...this.#claims].filter((other) => other !== claim && isSameRequest(claim, other));
    return others.reduce((sum, other) => sum + this.bytesOf(other), bytes) <= this.#limits.kvBudgetBytes;
  }

  #refusal(claim: Claim): SepalError {
    const { maxSessions, maxPeerSessions } = this.#limits;
    if (this.#lacksPeerSlot(claim))
      return new SepalError('PEER_LIMIT', `One peer may have ${maxPeerSessions} sessions on this node`);
    if (this.#lacksSlot(claim))
      return new SepalError('TOO_MANY_SESSIONS', `This node already has ${maxSessions} sessions (maxSessions)`);
    return new SepalError('BUDGET_FULL', "Other sessions hold this node's KV budget");
  }

  /**
   * First come each peer's oldest request and its others that fit in its share, by age. Then come those past a share,
   * by age. Last come kept caches, the newest first.
   */
  #rank(): Claim[] {
    const [withinShare, pastShare, kept]: [Claim[], Claim[], Claim[]] = [[], [], []];
    const shareBytes = (this.#limits.kvBudgetBytes * this.#limits.maxPeerKvPercent) / 100;
    const peers = new Map<string, { oldest: Claim; bytes: number }>();
    for (const claim of [...this.#claims].sort((a, b) => sinceOf(a) - sinceOf(b))) {
      if (claim.seniority?.kept) {
        kept.push(claim);
        continue;
      }
      const peer = peers.get(claim.peerId) ?? { oldest: claim, bytes: 0 };
      peers.set(claim.peerId, peer);
      peer.bytes += claim.need?.bytes ?? this.bytesOf(claim);
      (peer.bytes <= shareBytes || isSameRequest(claim, peer.oldest) ? withinShare : pastShare).push(claim);
    }
    return [...withinShare, ...pastShare, ...kept.toReversed()];
  }

  /** The lowest in rank that together make enough room, or undefined if even all of them would not. */
  #victims(claim: Claim, need: Need, below: Claim[]): Claim[] | undefined {
    const isSpared = (other: Claim): boolean =>
      isSameRequest(claim, other) || (!hasSlot(claim) && other.grant === claim.originalGrant);
    const candidates = below.filter((other) => other.seniority && hasSlot(other) && !isSpared(other));
    const victims: Claim[] = [];
    let shortfall = this.#shortfall(claim, need);
    const take = (helps: (other: Claim) => boolean): boolean => {
      const at = candidates.findLastIndex(helps);
      if (at < 0) return false;
      shortfall -= this.bytesOf(candidates[at]!);
      victims.push(...candidates.splice(at, 1));
      return true;
    };
    if (this.#lacksPeerSlot(claim) && !take(({ peerId }) => peerId === claim.peerId)) return undefined;
    while (shortfall > 0) if (!take((other) => this.bytesOf(other) > 0)) return undefined;
    if (victims.length === 0 && this.#lacksSlot(claim) && !take(() => true)) return undefined;
    return victims;
  }

  #lacksSlot(claim: Claim): boolean {
    return !hasSlot(claim) && this.grants.size >= this.#limits.maxSessions;
  }

  #lacksPeerSlot(claim: Claim): boolean {
    return !hasSlot(claim) && (this.#peerSlots.get(claim.peerId) ?? 0) >= this.#limits.maxPeerSessions;
  }

  #countSlot({ peerId }: Claim, change: number): void {
    const slots = (this.#peerSlots.get(peerId) ?? 0) + change;
    if (slots > 0) this.#peerSlots.set(peerId, slots);
    else this.#peerSlots.delete(peerId);
  }

  #setNeed(claim: Claim, need: Need | undefined): void {
    this.#waiting += Number(need !== undefined) - Number(claim.need !== undefined);
    claim.need = need;
  }

  #shortfall(claim: Claim, need: Need): number {
    return this.usedBytes - this.bytesOf(claim) + need.bytes - this.#limits.kvBudgetBytes;
  }

  #grant(claim: Claim, { bytes, answer }: Need): void {
    this.#setNeed(claim, undefined);
    if (!hasSlot(claim)) this.#countSlot(claim, 1);
    this.grants.resize((claim.grant ??= this.grants.issue()), bytes);
    answer();
  }

  #preempt(claim: Claim): void {
    this.#drop(claim);
    claim.preempt(new SepalError('BUDGET_FULL', 'Its room on the node was needed for a request that comes before it'));
  }

  #drop(claim: Claim): void {
    this.#claims.delete(claim);
    this.#setNeed(claim, undefined);
    if (claim.grant === undefined) return;
    this.grants.revoke(claim.grant);
    claim.grant = undefined;
    this.#countSlot(claim, -1);
  }
}
