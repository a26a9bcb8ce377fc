import { EXPIRY_MS, POLL_MS } from '#lib/swarm/discovery/table.js';
import { Placement } from '#lib/swarm/rules/placement.js';
import { sizeOf } from '#lib/swarm/rules/ranges.js';
import { coverage } from '#lib/swarm/rules/routing.js';

const TICK_MS = 250;
const SETTLE_MS = 2_000;

/**
 * Nodes that run the real placement rules on a made-up clock. Each sees the others as they were up to `staleMs` ago,
 * or up to `freshMs` ago while it proposes. Every announcement errs in its throughput by up to `noise`.
 * A node decides when it asked to and, if `eager`, also at chance moments, as changes of its directory would make it.
 */
export class Swarm {
  nowMs = 0;
  nodes = [];
  /** Of nodes that had a range: `{ atMs, peerId, from, to, reason, brokeModel }`. */
  moves = [];
  #options;
  /** What was announced at each of the last ticks, newest first. */
  #history = [];
  /** Killed nodes stay in the others' views until they expire. */
  #ghosts = [];

  constructor(options) {
    this.#options = {
      noise: 0.3,
      staleMs: POLL_MS,
      freshMs: SETTLE_MS,
      expiryMs: EXPIRY_MS,
      loadMs: 30_000,
      drainMs: 10_000,
      ...options,
    };
  }

  /** With a `capacity`, it chooses how many blocks it takes. */
  add({ size, capacity, speed = 100, blocks, pinned = false }) {
    const { modelBlocks, random, cooldownMs } = this.#options;
    const node = {
      speed,
      placement: new Placement({
        modelBlocks,
        size: capacity?.withHead ?? size,
        random,
        cooldownMs,
        settleMs: SETTLE_MS,
      }),
      self: { peerId: random().toFixed(12), state: blocks ? 'online' : 'joining', blocks, next: undefined, pinned },
      decideAtMs: this.nowMs,
      // A new node has just asked the others. One of a fixed size must do even with a view from before its start.
      seenMs: capacity && !blocks ? this.nowMs : -Infinity,
    };
    this.#announce(node, {
      throughput: blocks && this.#measure(node),
      capacity,
      speed: capacity && this.#measure(node),
    });
    this.nodes.push(node);
    return node;
  }

  kill(node) {
    this.nodes = this.nodes.filter((other) => other !== node);
    this.#ghosts.push({ self: node.self, untilMs: this.nowMs + this.#options.expiryMs });
  }

  stop(node) {
    this.#announce(node, { state: 'draining', next: undefined });
    this.#after(node, this.#options.drainMs, () => this.kill(node));
  }

  get members() {
    return this.nodes.map(({ self }) => self);
  }

  /** The nodes that live, and the dead ones that had not expired `agoMs` ago. */
  #listed(agoMs) {
    const ghosts = this.#ghosts.filter(({ untilMs }) => untilMs > this.nowMs - agoMs);
    return [...this.members, ...ghosts.map(({ self }) => self)];
  }

  get isCovered() {
    return !coverage(this.members, this.#options.modelBlocks).includes(0);
  }

  /** The true tokens a second through each block, which no node knows. */
  get rates() {
    const rates = Array.from({ length: this.#options.modelBlocks }, () => 0);
    for (const { self, speed } of this.nodes.filter((node) => node.self.state === 'online')) {
      for (let block = self.blocks.start; block < self.blocks.end; block++) rates[block] += speed / sizeOf(self.blocks);
    }
    return rates;
  }

  run(forMs) {
    const { staleMs, freshMs, random, eager } = this.#options;
    for (const endMs = this.nowMs + forMs; this.nowMs < endMs; this.nowMs += TICK_MS) {
      this.#ghosts = this.#ghosts.filter(({ untilMs }) => untilMs > this.nowMs - SETTLE_MS);
      this.#history.unshift(this.#listed(0));
      this.#history.length = Math.min(this.#history.length, Math.max(staleMs, SETTLE_MS) / TICK_MS);
      for (const node of this.nodes) {
        if (node.work) {
          if (this.nowMs >= node.work.atMs) node.work.finish();
        } else if (this.nowMs >= node.decideAtMs || (eager && random() < 0.1)) {
          const { next, blocks } = node.self;
          // A view never goes back in time.
          const oldestMs = Math.min(next || !blocks ? freshMs : staleMs, this.nowMs - node.seenMs + TICK_MS);
          const age = Math.floor(random() * Math.min(oldestMs / TICK_MS, this.#history.length));
          node.seenMs = this.nowMs - age * TICK_MS;
          this.#decide(node, this.#history[age]);
        }
      }
    }
  }

  #decide(node, view) {
    const decision = node.placement.decide(node.self, view, this.nowMs);
    node.decideAtMs = this.nowMs + decision.againInMs;
    if (decision.action === 'propose') this.#announce(node, { next: decision.blocks });
    else if (decision.action === 'withdraw') this.#announce(node, { next: undefined });
    else if (decision.action === 'move') this.#move(node, decision);
    else if (node.self.blocks) this.#announce(node, { throughput: this.#measure(node) });
  }

  #move(node, { blocks: to, reason }) {
    const { peerId, blocks: from } = node.self;
    // No rule can allow for a death that nobody has noticed yet.
    const seemsCovered = (agoMs) => !coverage(this.#listed(agoMs), this.#options.modelBlocks).includes(0);
    const wasCovered = from && seemsCovered(0);
    this.#announce(node, { state: 'draining', next: to });
    if (from)
      this.moves.push({
        atMs: this.nowMs,
        peerId,
        from,
        to,
        reason,
        brokeModel: wasCovered && !seemsCovered(SETTLE_MS),
      });
    this.#after(node, from ? this.#options.drainMs : 0, () => {
      this.#announce(node, { state: 'joining', blocks: to, next: undefined });
      this.#after(node, this.#options.loadMs, () => {
        this.#announce(node, { state: 'online', throughput: this.#measure(node) });
      });
    });
  }

  #after(node, upToMs, step) {
    const finish = () => {
      node.work = undefined;
      step();
    };
    node.work = { atMs: this.nowMs + upToMs * this.#options.random(), finish };
  }

  #measure({ speed }) {
    return speed * (1 + this.#options.noise * (2 * this.#options.random() - 1));
  }

  #announce(node, change) {
    const { peerId, state, blocks, next, pinned, throughput, capacity, speed } = { ...node.self, ...change };
    node.self = { peerId, state, blocks, next, pinned, throughput, capacity, speed };
  }
}
