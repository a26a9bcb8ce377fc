import { Head } from '../../model/head/index.js';
import { type LoadOptions, showDevice } from '../../model/options.js';
import type { Checkpoint } from '../../model/types.js';
import type { CreateRoute } from '../../swarm/client/route.js';
import type { Logger } from '../../swarm/log.js';
import type { Heartbeats } from '../../swarm/net/heartbeat.js';
import type { Host } from '../../swarm/net/host.js';
import type { Probeable } from '../../threads/thread.js';
import { PetalsRoute } from './route.js';

/** What a client with `--petals` has beside its tokenizer. Python servers run only blocks, so it owns the model's head. */
export class PetalsClient {
  readonly #head: Head;
  readonly #hiddenSize: number;

  static async load(checkpoint: Checkpoint, options: LoadOptions, logger: Logger): Promise<PetalsClient> {
    const head = await Head.startWithoutPrompts(checkpoint, options);
    logger.info({ device: head.device.name }, `The head runs on ${showDevice(head.device)}`);
    return new PetalsClient(head, checkpoint.config.hiddenSize);
  }

  private constructor(head: Head, hiddenSize: number) {
    this.#head = head;
    this.#hiddenSize = hiddenSize;
  }

  /** For the soak harness. */
  get threads(): Record<string, Probeable | undefined> {
    return { head: this.#head.threads.head };
  }

  /** A route of Sepal's nodes alone is left to `ring`. */
  routes(host: Host, heartbeats: Heartbeats, ring: CreateRoute): CreateRoute {
    const shared = { host, heartbeats, head: this.#head, hiddenSize: this.#hiddenSize };
    return (spans, settings, listener) =>
      spans.some(({ member }) => member.python)
        ? new PetalsRoute(spans, { ...settings, ...shared }, listener)
        : ring(spans, settings, listener);
  }

  /** Every one is zero when no answer is under way. */
  async gauges(): Promise<Record<string, number>> {
    const { sequences, sequencesOnThread, requests } = await this.#head.gauges();
    return { sequences, sequencesOnThread, requests };
  }

  /** After its routes have been closed. */
  close(): Promise<void> {
    return this.#head.close();
  }
}
