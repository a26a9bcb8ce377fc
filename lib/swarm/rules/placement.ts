import { invalid } from '../../errors.js';
import { resolveLimits } from '../../limits.js';
import type { BlockRange } from '../wire/uids.js';
import { bestRange, byTurn, isRival, Layout, type Self } from './layout.js';
import { Parts } from './parts.js';
import { blocksOf, countHolders, missingRanges, sameRange, showRanges, sizeOf } from './ranges.js';
import { coverage } from './routing.js';

interface PlacementOptions {
  modelBlocks: number;
  /** Where ranges may start and end. Everywhere by default. */
  cuts?: readonly number[];
  /**
   * How many blocks this node takes when its range ends the model. Elsewhere it takes as many parts between cuts. A
   * node that announces a capacity goes by that instead.
   */
  size: number;
  /** How long it serves a range before it moves again, unless blocks are missing. */
  cooldownMs?: number;
  /** How long an announcement needs to reach everyone. */
  settleMs?: number;
  random?: () => number;
}

type Decision = { againInMs: number } & (
  | { action: 'stay' }
  | { action: 'withdraw'; reason: string }
  | { action: 'propose' | 'move'; blocks: BlockRange; reason: string }
);

type Placed = Self & { blocks: BlockRange };

interface UsefulMove {
  blocks: BlockRange;
  reason: string;
  /** The nodes whose proposals must end before this one can go ahead. */
  rivals: Self[];
}

const DEFAULTS = { cooldownMs: 120_000, settleMs: 2_000 };
/** In units of `settleMs`: how long a proposal waits for its rivals to withdraw. */
const RIVAL_WAIT = 5;
/** In units of `settleMs`: the longest pause between two checks of the swarm's balance. Small swarms are checked more often. */
const LONGEST_PAUSE = 30;
/** In units of `settleMs`: how often a new node looks whether its turn has come, and for how long. */
const [TURN_PAUSE, TURN_WAIT] = [0.125, 15];

/**
 * Decides where one node serves. A move is proposed first, and made only after `settleMs`, so of two nodes that
 * would move at once, at least the later one knows of the other. The lower peer ID then has the right of way.
 */
export class Placement {
  readonly #parts: Parts;
  /** This and the next count parts between cuts, as does every range in the private methods. */
  readonly #modelBlocks: number;
  readonly #size: number;
  readonly #limits: typeof DEFAULTS;
  readonly #random: () => number;
  #proposedAtMs: number | undefined;
  /** A new node corrects its proposal once, so that a busy swarm cannot keep it waiting. */
  #corrected = false;
  #moving = false;
  #cooldownEndsAtMs = -Infinity;
  /** When it next checks the swarm's balance. */
  #nextCheckAtMs = -Infinity;

  constructor(options: PlacementOptions) {
    const { modelBlocks, size, random = Math.random } = options;
    for (const [name, value] of Object.entries({ modelBlocks, size })) {
      if (!Number.isInteger(value) || value < 1) throw invalid(name, 'an integer of 1 or more', value);
    }
    this.#limits = resolveLimits(options, DEFAULTS, ['modelBlocks', 'cuts', 'size', 'random'], {
      cooldownMs: [0, Infinity],
    });
    this.#parts = new Parts(options.cuts ?? blocksOf({ start: 0, end: modelBlocks + 1 }));
    this.#modelBlocks = this.#parts.count;
    this.#size = this.#parts.within(size);
    this.#random = random;
  }

  /** While `self.next` is set, `others` must be no older than `settleMs`. */
  decide(self: Self, others: readonly Self[], nowMs: number): Decision {
    const inParts = (node: Self): Self => this.#parts.fromBlocks(node);
    const decision = this.#decide(inParts(self), others.map(inParts), nowMs);
    return 'blocks' in decision ? { ...decision, blocks: this.#parts.toBlocks(decision.blocks) } : decision;
  }

  #show(...ranges: BlockRange[]): string {
    return showRanges(...ranges.map((range) => this.#parts.toBlocks(range)));
  }

  #decide(self: Self, others: readonly Self[], nowMs: number): Decision {
    const { settleMs, cooldownMs } = this.#limits;
    const fits = (range?: BlockRange): boolean => !range || range.end <= this.#modelBlocks;
    const peers = others.filter(({ peerId, blocks, next }) => peerId !== self.peerId && fits(blocks) && fits(next));
    if (self.pinned || self.state === 'draining' || (self.blocks && self.state === 'joining')) {
      return { action: 'stay', againInMs: LONGEST_PAUSE * settleMs };
    }
    if (self.blocks && this.#moving) {
      this.#moving = false;
      this.#nextCheckAtMs = this.#cooldownEndsAtMs = nowMs + cooldownMs;
    }
    this.#proposedAtMs = self.next ? (this.#proposedAtMs ?? nowMs) : undefined;
    const waitedMs = nowMs - (this.#proposedAtMs ?? nowMs);
    if (self.next && waitedMs < settleMs) return { action: 'stay', againInMs: settleMs - waitedMs };
    if (!self.blocks) return this.#join(self, peers, waitedMs, nowMs);
    const placed = { ...self, blocks: self.blocks };
    return self.next ? this.#confirm(placed, peers, waitedMs, nowMs) : this.#consider(placed, peers, nowMs);
  }

  #join(self: Self, peers: readonly Self[], waitedMs: number, nowMs: number): Decision {
    const { settleMs } = this.#limits;
    // A node that serves gives way to a newcomer, so its proposal is not counted on.
    const follows = (other: Self): boolean => !other.blocks && (!self.next || byTurn(other, self) < 0);
    // A wrong guess at a range that is cut to fit leaves a gap, so it waits to see what those before it take.
    if (self.capacity && self.next && waitedMs < TURN_WAIT * settleMs) {
      const taken = peers.flatMap(({ state, blocks, next }) => (state === 'draining' ? next : blocks) ?? []);
      const isAhead = (other: Self): boolean => !!other.next && follows(other);
      if (peers.some(isAhead) && countHolders(taken, this.#modelBlocks).includes(0)) {
        return { action: 'stay', againInMs: TURN_PAUSE * settleMs };
      }
    }
    const layout = new Layout(this.#modelBlocks, peers, self, follows);
    const blocks = self.next && this.#corrected ? self.next : layout.firstRange(self, this.#size);
    if (sizeOf(blocks) === this.#modelBlocks) return this.#move(blocks, 'This node has room for the whole model.');
    const missing = missingRanges(layout.strengths.holders, blocks);
    const reason =
      missing.length > 0
        ? `No other node has blocks ${this.#show(...missing)}.`
        : `The swarm is weakest in blocks ${this.#show(blocks)}.`;
    if (sameRange(blocks, self.next) || (peers.length === 0 && !self.next)) return this.#move(blocks, reason);
    if (!self.next) return this.#propose(blocks, reason, nowMs);
    // It gives nothing up, so nobody needs time to object.
    if (self.capacity) return this.#move(blocks, reason);
    this.#corrected = true;
    return { action: 'propose', blocks, reason, againInMs: 0 };
  }

  #consider(self: Placed, peers: readonly Self[], nowMs: number): Decision {
    const { settleMs } = this.#limits;
    const pauseMs = settleMs * Math.min(peers.length + 1, LONGEST_PAUSE);
    const due = nowMs >= this.#nextCheckAtMs;
    // At a random time, so that a change does not make every node propose at once.
    if (due) this.#nextCheckAtMs = nowMs + Math.ceil((pauseMs * (1 + this.#random())) / 2);
    const move = this.#usefulMove(self, peers, due);
    if (move?.rivals.length === 0) return this.#propose(move.blocks, move.reason, nowMs);
    return { action: 'stay', againInMs: Math.min(this.#nextCheckAtMs - nowMs, move ? settleMs : pauseMs) };
  }

  #confirm(self: Placed, peers: readonly Self[], waitedMs: number, nowMs: number): Decision {
    const { settleMs } = this.#limits;
    const withdraw = (reason: string): Decision => ({ action: 'withdraw', reason, againInMs: settleMs });
    const move = this.#usefulMove(self, peers, nowMs >= this.#cooldownEndsAtMs);
    if (!move || !sameRange(move.blocks, self.next)) return withdraw('The move no longer helps the swarm.');
    if (move.rivals.length === 0) return this.#move(move.blocks, move.reason);
    // It waits even for rivals that must give way, as one of them may have left before it saw this proposal.
    const ahead = move.rivals.find(({ peerId }) => peerId < self.peerId || waitedMs >= RIVAL_WAIT * settleMs);
    if (ahead) return withdraw(`${ahead.peerId} means to move too, and goes first.`);
    return { action: 'stay', againInMs: Math.ceil(settleMs / 2) };
  }

  #usefulMove(self: Placed, peers: readonly Self[], checksBalance: boolean): UsefulMove | undefined {
    // This runs at every change of the directory, so the usual case skips the weighing.
    const isWhole = !coverage([self, ...peers], this.#modelBlocks).includes(0);
    const settled = isWhole ? undefined : new Layout(this.#modelBlocks, peers, self, ({ blocks }) => !blocks);
    const missing = settled?.missing(self.blocks) ?? [];
    if (!settled || missing.length === 0) return checksBalance ? this.#rebalance(self, peers) : undefined;
    const blocks = settled.repair(settled.position(self, self.blocks), self.next);
    const reason = `No node has blocks ${this.#show(...missing)}, and this move helps to cover them.`;
    // Repairs start one at a time, as each changes the plan for the rest.
    return blocks && { blocks, reason, rivals: peers.filter(isRival) };
  }

  #rebalance(self: Placed, peers: readonly Self[]): UsefulMove | undefined {
    const isCovered = (by: readonly Self[]): boolean =>
      missingRanges(coverage(by, this.#modelBlocks), self.blocks).length === 0;
    const goesFirst = ({ peerId, blocks }: Self): boolean => !self.next || !blocks || peerId < self.peerId;
    const layout = new Layout(this.#modelBlocks, peers, self, goesFirst);
    const mine = layout.position(self, self.blocks);
    const blocks = self.next ?? bestRange(self, sizeOf(self.blocks), layout.strengths);
    const weak = layout.strengths.bottleneckRelieved(mine, blocks);
    // Even the blocks that it keeps are gone while it reloads.
    if (weak === undefined || !isCovered(peers)) return undefined;
    const rate = layout.strengths.rate(weak);
    const [before, after] = [rate, rate + layout.position(self, blocks).rate].map((each) =>
      Number(each.toPrecision(3)),
    );
    const reason =
      `Block ${this.#parts.toBlocks({ start: weak, end: weak + 1 }).start} holds the swarm back: this move takes it from ${before} to ${after} tokens a second, ` +
      `and blocks ${this.#show(self.blocks)} can spare this node.`;
    return { blocks, reason, rivals: isCovered(peers.filter(({ next }) => !next)) ? [] : peers.filter(isRival) };
  }

  #propose(blocks: BlockRange, reason: string, nowMs: number): Decision {
    this.#proposedAtMs = nowMs;
    return { action: 'propose', blocks, reason, againInMs: this.#limits.settleMs };
  }

  #move(blocks: BlockRange, reason: string): Decision {
    this.#moving = true;
    this.#corrected = false;
    this.#proposedAtMs = undefined;
    return { action: 'move', blocks, reason, againInMs: this.#limits.settleMs };
  }
}
