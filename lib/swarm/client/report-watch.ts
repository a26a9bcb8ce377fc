import PQueue from 'p-queue';
import { noop, settlesWithin } from '../../async.js';
import type { Member } from '../announcement.js';
import type { Network } from '../discovery/network.js';
import { MAX_ASKED_AT_ONCE, type NodeStatus, withReport } from './status.js';

const WAIT_MS = 1000;

interface Entry extends Pick<NodeStatus, 'report' | 'error'> {
  asking?: Promise<void> | undefined;
  /** When it was first asked after its last report. */
  unansweredSinceMs?: number | undefined;
}

/** Each member's last report, so that a frozen node holds up neither the caller nor news of the others. */
export class ReportWatch {
  readonly #network: Network;
  readonly #queue = new PQueue({ concurrency: MAX_ASKED_AT_ONCE });
  /** One for each member of the last call. */
  #entries = new Map<string, Entry>();
  #isRefreshing = false;

  constructor(network: Network) {
    this.#network = network;
  }

  /** Asks those that are not being asked, and waits a moment for them. */
  async latest(members: Member[]): Promise<NodeStatus[]> {
    if (!this.#isRefreshing) void this.#refresh();
    const entries = new Map(members.map(({ peerId }) => [peerId, this.#entries.get(peerId) ?? {}]));
    this.#entries = entries;
    const awaited: Promise<void>[] = [];
    for (const member of members.filter(({ python }) => !python)) {
      const entry = entries.get(member.peerId)!;
      if (!entry.asking) awaited.push((entry.asking = this.#ask(member, entry)));
      entry.unansweredSinceMs ??= performance.now();
    }
    await settlesWithin(Promise.all(awaited), WAIT_MS);
    return members.map((member) => {
      const { report, error, unansweredSinceMs: sinceMs } = entries.get(member.peerId)!;
      if (sinceMs === undefined) return { ...member, report };
      return { ...member, report, error: error ?? 'No answer yet', silentMs: Math.round(performance.now() - sinceMs) };
    });
  }

  /** What it finds, such as a node that is back, is for a later call. */
  async #refresh(): Promise<void> {
    this.#isRefreshing = true;
    await this.#network.directory.refresh().catch(noop);
    this.#isRefreshing = false;
  }

  async #ask(member: Member, entry: Entry): Promise<void> {
    const { report, error } = await this.#queue.add(() => withReport(this.#network, member));
    entry.asking = undefined;
    entry.error = error;
    if (!report) return;
    entry.report = report;
    entry.unansweredSinceMs = undefined;
  }
}
