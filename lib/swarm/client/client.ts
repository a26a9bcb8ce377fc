import { checkSignal } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { LARGEST_MS, resolveLimits } from '../../limits.js';
import { Tokenizer } from '../../model/head/tokenizer.js';
import type { Checkpoint } from '../../model/index.js';
import { checkInteger } from '../../model/options.js';
import { sum } from '../../sum.js';
import { runsUnsplit } from '../../model/steps/unsplit.js';
import type { BlockRange } from '../wire/uids.js';
import type { Probeable } from '../../threads/thread.js';
import { loadBridge, type PetalsClient } from '../bridge.js';
import { Heartbeats } from '../net/heartbeat.js';
import { SILENT } from '../log.js';
import { checkpointOf, MODEL_OPTIONS, type ModelOptions, ownModel } from '../model.js';
import { JOIN_OPTIONS, type JoinOptions, type Network, startNetwork } from '../discovery/network.js';
import { Bans } from '../rules/bans.js';
import { usableContext } from '../rules/context.js';
import { missingRanges } from '../rules/ranges.js';
import { coverage } from '../rules/routing.js';
import { collectStatus, type SwarmStatus } from './status.js';
import { Chain } from './chain.js';
import {
  checkRoom,
  ENCODE_OPTIONS,
  type EncodedPrompt,
  type EncodeOptions,
  encodePrompt,
  type PromptInput,
} from './encode.js';
import { type GenerateOptions, Generation, type GenerationHost } from './generation.js';
import { KeptChains } from './kept.js';
import { ringRoutes } from './ring.js';
import { STEERING_OPTIONS } from './settings.js';
import { ReportWatch } from './report-watch.js';

interface ClientLimits {
  /** ggml's threads, 1 by default. Like `weights` and `device`, it matters only with `petals`. */
  threads: number;
  /** Answers under way, 512 by default. One more fails with 429. */
  maxGenerations: number;
  /** How long an answer under way waits for missing blocks. 30 s by default. */
  failoverTimeoutMs: number;
  /** A node that is silent for this long is replaced. 10 s by default. */
  heartbeatTimeoutMs: number;
  /** Caches kept for `reuseKey`, 16 by default. 0 turns reuse off. */
  maxKeptSessions: number;
  /** How long each is kept, 2 minutes by default. A node that needs the room frees it sooner. */
  keepMs: number;
  /** How far the nodes may run ahead of an answer's reader. 64 by default. */
  maxAheadTokens: number;
}

export interface ClientOptions extends Partial<ClientLimits>, ModelOptions, JoinOptions {
  /** The default of `generate`'s option. */
  drafts?: boolean | undefined;
}

const DEFAULTS: ClientLimits = {
  threads: 1,
  maxGenerations: 512,
  failoverTimeoutMs: 30_000,
  heartbeatTimeoutMs: 10_000,
  maxKeptSessions: 16,
  keepMs: 120_000,
  maxAheadTokens: 64,
};

const GENERATE_OPTIONS = [
  ...STEERING_OPTIONS,
  ...['maxTokens', 'stop', 'raw', 'pushes', 'drafts', 'priority', 'reuseKey', 'onOpen', 'onWait', 'signal'],
];

/** Generates text through a swarm's nodes. It holds the model's tokenizer, and without `petals` none of its weights. */
export class SwarmClient implements AsyncDisposable {
  readonly checkpoint: Checkpoint;
  readonly #tokenizer: Tokenizer;
  readonly #petals: PetalsClient | undefined;
  readonly #network: Network;
  readonly #heartbeats: Heartbeats;
  readonly #bans = new Bans();
  readonly #reports: ReportWatch;
  /** Until their streams are released, the kept ones too. */
  readonly #chains = new Set<Chain>();
  readonly #kept: KeptChains;
  readonly #host: GenerationHost;
  /** Worked out when it is first asked for, and again after each change to the swarm or to who is faulty. */
  #usable: { tokens: number; faulty: string } | undefined;
  #closed: Promise<void> | undefined;

  static async connect(options: ClientOptions): Promise<SwarmClient> {
    const limits = resolveLimits(options, DEFAULTS, [...MODEL_OPTIONS, ...JOIN_OPTIONS, 'drafts'], {
      failoverTimeoutMs: [0, Infinity],
      heartbeatTimeoutMs: [1000, Infinity],
      maxKeptSessions: [0, 4096],
      keepMs: [1, LARGEST_MS],
      maxAheadTokens: [1, 4096],
    });
    const { weights, device, logger, onProgress, signal } = options;
    const bridge = await loadBridge(options);
    const checkpoint = await checkpointOf(options);
    bridge?.checkModel(checkpoint);
    // First, so that a wrong address or model costs no download.
    const network = await startNetwork(options, { serves: false, model: ownModel(checkpoint) }, bridge?.loadOverlay);
    let tokenizer: Tokenizer | undefined;
    try {
      tokenizer = await Tokenizer.start(checkpoint, { onProgress, signal });
      const head = { weights, device, threads: limits.threads, onProgress, signal };
      const petals = await bridge?.loadClient(checkpoint, head, logger ?? SILENT);
      return new SwarmClient(options, limits, checkpoint, network, tokenizer, petals);
    } catch (error) {
      await Promise.all([network.close(), tokenizer?.close()]);
      throw error;
    }
  }

  private constructor(
    options: ClientOptions,
    limits: ClientLimits,
    checkpoint: Checkpoint,
    network: Network,
    tokenizer: Tokenizer,
    petals: PetalsClient | undefined,
  ) {
    const { contextTokens, blocks: modelBlocks, vocabSize } = checkpoint.config;
    this.checkpoint = checkpoint;
    this.#network = network;
    this.#reports = new ReportWatch(network);
    this.#tokenizer = tokenizer;
    this.#petals = petals;
    this.#heartbeats = new Heartbeats(limits.heartbeatTimeoutMs);
    this.#kept = new KeptChains(limits.maxKeptSessions, limits.keepMs);
    const ring = ringRoutes(network.host, this.#heartbeats, checkpoint);
    const shared = {
      createRoute: petals?.routes(network.host, this.#heartbeats, ring) ?? ring,
      directory: network.directory,
      bans: this.#bans,
      logger: options.logger ?? SILENT,
      failoverTimeoutMs: limits.failoverTimeoutMs,
      maxAheadTokens: limits.maxAheadTokens,
      released: (chain: Chain): void => {
        this.#chains.delete(chain);
        this.#kept.forget(chain);
      },
      contextTokens,
      vocabSize,
      runsUnsplit: runsUnsplit(checkpoint),
      modelBlocks,
    };
    const chain: GenerationHost['chain'] = (settings) => {
      this.#checkOpen();
      if (this.#chains.size - this.#kept.size >= limits.maxGenerations) {
        throw new SepalError('TOO_MANY_SESSIONS', `This client has ${limits.maxGenerations} answers under way`);
      }
      const made = new Chain({ ...shared, ...settings });
      this.#chains.add(made);
      return made;
    };
    this.#host = {
      tokenizer,
      kept: this.#kept,
      isRecurrent: checkpoint.config.stateBytes > 0,
      contextTokens,
      vocabSize,
      usableTokens: () => this.contextTokens,
      drafts: options.drafts ?? true,
      chain,
    };
    // The watcher goes with the network.
    network.directory.watch(() => (this.#usable = undefined));
  }

  /** The usable context: the most tokens of a prompt and its answer that the model and the known nodes have room for. */
  get contextTokens(): number {
    const { blocks, contextTokens } = this.checkpoint.config;
    const faulty = this.#bans.faulty(performance.now());
    if (this.#usable?.faulty !== faulty.join()) {
      const tokens = usableContext(this.#network.directory.members(), blocks, contextTokens, faulty);
      this.#usable = { tokens, faulty: faulty.join() };
    }
    return this.#usable.tokens;
  }

  /** @internal The threads that are running, by name, for the soak harness. */
  get threads(): Record<string, Probeable | undefined> {
    return { ...this.#petals?.threads, ...this.#tokenizer.threads };
  }

  /** Renders and tokenizes a prompt for `generate`, and says how the model will write its answer. It asks no node. */
  async encode(prompt: PromptInput, options: EncodeOptions = {}): Promise<EncodedPrompt> {
    const encoded = await this.#encode(prompt, options);
    checkRoom(this.#host, encoded);
    return encoded;
  }

  /** Also for a prompt that is too long to answer, up to four times the model's context. */
  async countTokens(prompt: PromptInput, options: EncodeOptions = {}): Promise<number> {
    return (await this.#encode(prompt, options, 4 * this.#host.contextTokens)).ids.length;
  }

  #encode(prompt: PromptInput, options: EncodeOptions, maxTokens?: number): Promise<EncodedPrompt> {
    this.#checkOpen();
    resolveLimits(options, {}, ENCODE_OPTIONS);
    checkSignal(options.signal);
    return encodePrompt(this.#host, prompt, options, maxTokens);
  }

  /** A string is one message from the user, unless `raw` is set. Numbers are token ids. */
  generate(prompt: PromptInput | EncodedPrompt, options: GenerateOptions = {}): Generation {
    this.#checkOpen();
    resolveLimits(options, {}, GENERATE_OPTIONS);
    const { maxTokens = 1, priority = 0, signal } = options;
    if (!(Number.isInteger(maxTokens) && maxTokens >= 0)) throw invalid('maxTokens', 'an integer from 0', maxTokens);
    if (!(Number.isFinite(priority) && priority >= 0)) throw invalid('priority', 'a finite number from 0', priority);
    checkSignal(signal);
    return new Generation(this.#host, prompt, options);
  }

  /** A token's text, which may be part of a character. A special token gives its name. */
  tokenBytes(id: number): Uint8Array {
    checkInteger("A token's id", id, 0, this.checkpoint.config.vocabSize - 1);
    return this.#tokenizer.detokenizer.spell(id);
  }

  /** The blocks that no online node is known to serve. It asks nobody. */
  missingBlocks(): BlockRange[] {
    return missingRanges(coverage(this.#network.directory.members(), this.checkpoint.config.blocks));
  }

  /** Asks every node what it holds. */
  async status(): Promise<SwarmStatus> {
    this.#checkOpen();
    await this.#network.directory.refresh();
    return this.#collectStatus();
  }

  /** @internal As `status`, for a caller that polls: it takes at most a second, and marks the nodes that are silent. */
  async latestStatus(): Promise<SwarmStatus> {
    this.#checkOpen();
    return this.#collectStatus((members) => this.#reports.latest(members));
  }

  /** Every one is zero when no answer is under way or kept. */
  async gauges(): Promise<Record<string, number>> {
    const chains = [...this.#chains];
    return {
      ...(await this.#petals?.gauges()),
      promptCharacters: this.#tokenizer.prompts.characters,
      chains: this.#chains.size,
      routes: sum(chains.map(({ routes }) => routes)),
      unreadTokens: sum(chains.map(({ unreadTokens }) => unreadTokens)),
      waitingChains: chains.filter(({ isWaiting }) => isWaiting).length,
      keptSessions: this.#kept.size,
    };
  }

  /** Answers that are under way fail with 499. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #collectStatus(ask?: ReportWatch['latest']): Promise<SwarmStatus> {
    const { name: model, config } = this.checkpoint;
    const of = { model, modelBlocks: config.blocks, modelContextTokens: config.contextTokens };
    return collectStatus(this.#network, of, this.#bans.faulty(performance.now()), ask);
  }

  #checkOpen(): void {
    if (this.#closed) throw new SepalError('CALL_ABORTED', 'The client is closed');
  }

  async #close(): Promise<void> {
    const reason = new SepalError('CALL_ABORTED', 'The client was closed');
    await Promise.all([this.#kept.clear(), ...[...this.#chains].map((chain) => chain.close(reason))]);
    this.#heartbeats.close();
    await Promise.all([this.#network.close(), this.#tokenizer.close(), this.#petals?.close()]);
  }
}
