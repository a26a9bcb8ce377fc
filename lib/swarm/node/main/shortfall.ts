import { headBytes } from '../../../model/index.js';
import { SepalError } from '../../../errors.js';
import type { Self } from '../../rules/layout.js';
import { missingRanges, showRanges } from '../../rules/ranges.js';
import { coverage } from '../../rules/routing.js';
import { missingBytes, showShortfall } from '../../rules/shortfall.js';
import type { BlockRange } from '../../wire/uids.js';
import { planMemory } from './memory.js';
import type { NodeSettings } from './options.js';

interface Lack {
  readonly blocks: BlockRange[];
  readonly bytes: number;
}

const COVERED = 'Every block is served, so the swarm can answer';

/** What the swarm lacks, as one node sees it. Only a node can tell, as the memory depends on the model's sizes. */
export class Shortfall {
  readonly #settings: NodeSettings;
  readonly #nodes: () => Self[];
  /** The search is made again only when a node has come, gone or moved. */
  #last = { places: '', bytes: 0 };
  #logged = COVERED;

  /** `nodes` has this one first. */
  constructor(settings: NodeSettings, nodes: () => Self[]) {
    this.#settings = settings;
    this.#nodes = nodes;
  }

  /** Undefined while the model is covered. */
  find(): Lack | undefined {
    const { config } = this.#settings.checkpoint;
    const nodes = this.#nodes();
    const blocks = missingRanges(coverage(nodes, config.blocks));
    if (blocks.length === 0) return undefined;
    const places = JSON.stringify(nodes.map(({ peerId, state, blocks, next }) => [peerId, state, blocks, next]));
    if (places !== this.#last.places) this.#last = { places, bytes: missingBytes(nodes, config.cuts, this.#nodeWith) };
    return { blocks, bytes: this.#last.bytes };
  }

  /** Only what has changed. */
  log(): void {
    const { blocks, state } = this.#nodes()[0]!;
    if (!blocks) return;
    const lack = this.find();
    // Its own loading is no news.
    if (lack?.bytes === 0 && state !== 'online') return;
    const gap = (missing: BlockRange[]): string =>
      state === 'online' ? `No node serves blocks ${showRanges(...missing)}` : 'The nodes cannot hold the whole model';
    const message = lack ? `${gap(lack.blocks)}. ${showShortfall(lack.bytes)}` : COVERED;
    if (message !== this.#logged) this.#settings.options.logger?.info({ missingBytes: lack?.bytes }, message);
    this.#logged = message;
  }

  /** A node with this one's weight type, and no other flag. */
  readonly #nodeWith = (maxMemoryBytes: number): Self | undefined => {
    const { checkpoint, options } = this.#settings;
    const { weights } = options;
    try {
      const given = { weights, maxMemoryBytes, isMemoryGiven: true, headBytes: headBytes(checkpoint.config, weights) };
      const { blockCount, capacity } = planMemory(checkpoint, { ...given, blockCount: undefined });
      const end = checkpoint.config.blocks;
      const next = capacity ? undefined : { start: end - blockCount, end };
      return { peerId: '', state: 'joining', pinned: false, capacity, next };
    } catch (error) {
      if (error instanceof SepalError) return undefined;
      throw error;
    }
  };
}
