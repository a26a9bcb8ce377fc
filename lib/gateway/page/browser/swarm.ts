// What the page knows of the swarm: the last status, how old it is, and the nodes that have gone.
import type { BlockRange, GatewayStatus, Move, NodeStatus, RoutePart } from '../status.js';

/** A node may take 2 s to report, since it waits that long for a frozen handler. */
const SILENT_MS = 2500;
/** Several polls have been missed, as they are in a hidden tab. */
const STALE_MS = 5000;
const SHOW_LOST_MS = 300_000;
const MAX_LOST = 16;

export type Tone = 'good' | 'warn' | 'bad' | 'faint';
export type Verdict = readonly [tone: Tone, text: string];

export interface Row {
  readonly peerId: string;
  readonly name: string;
  readonly address: string;
  /** Then its address is only its own claim, which a node in another home may make too. */
  readonly isRelayed?: boolean;
  readonly blocks: BlockRange | undefined;
  readonly condition: 'ready' | 'unready' | 'silent' | 'lost';
  /** The condition in words. */
  readonly state: string;
  readonly node?: NodeStatus;
  /** Of a node that the page has never seen at work: why the gateway cannot use it. */
  readonly reason?: string;
}

export const showRange = ({ start, end }: BlockRange): string => `${start}:${end}`;
export const holds = (range: BlockRange | undefined, block: number): boolean =>
  range !== undefined && range.start <= block && block < range.end;

export function showBytes(count: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${(count / 1024 ** power).toFixed(power > 1 ? 1 : 0)} ${['B', 'KB', 'MB', 'GB'][power]}`;
}

function showDuration(ms: number): string {
  return ms < 120_000 ? `${Math.round(ms / 1000)} s` : `${Math.round(ms / 60_000)} min`;
}

/** With the port, since one machine can have several nodes. */
function nameAt(address: string, hostName?: string): string {
  const [, kind, host = 'a node', , port] = address.split('/');
  return `${hostName ?? (kind === 'ip6' ? `[${host}]` : host)}${port ? `:${port}` : ''}`;
}

function rowOf(node: NodeStatus): Row {
  const { peerId, address, blocks, report, silentMs = 0 } = node;
  const row = {
    peerId,
    address,
    blocks,
    node,
    isRelayed: node.via !== undefined,
    name: nameAt(address, report?.hostName),
  };
  if (silentMs > SILENT_MS) return { ...row, condition: 'silent', state: `silent for ${showDuration(silentMs)}` };
  const state = [node.state, ...(report?.faults ?? [])].join(', ');
  return { ...row, condition: state === 'online' ? 'ready' : 'unready', state };
}

export class Swarm {
  status: GatewayStatus | undefined;
  /** Why the last poll failed. */
  failure: string | undefined;
  #statusAtMs = 0;
  #members: Row[] = [];
  /** The latest last. */
  #lost: { row: Row; atMs: number }[] = [];

  /** How old the figures are, once that matters. */
  get staleFor(): string | undefined {
    const ageMs = Date.now() - this.#statusAtMs;
    return this.failure || ageMs > STALE_MS ? showDuration(ageMs) : undefined;
  }

  /** In the order of their blocks, which a lost node keeps. */
  get rows(): Row[] {
    const lost = this.#lost.map(({ row, atMs }): Row => {
      return { ...row, node: undefined, condition: 'lost', state: `lost ${showDuration(this.#statusAtMs - atMs)} ago` };
    });
    const unseen = (this.status?.unreachable ?? [])
      .filter(({ peerId }) => !this.#find(peerId))
      .map(({ peerId, blocks, reason, addresses: [address = ''] }): Row => {
        return { peerId, blocks, reason, address, name: nameAt(address), condition: 'lost', state: 'unreachable' };
      });
    const place = ({ blocks }: Row): number => blocks?.start ?? Number.MAX_SAFE_INTEGER;
    return [...this.#members, ...lost, ...unseen].sort((a, b) => place(a) - place(b) || a.name.localeCompare(b.name));
  }

  get verdict(): Verdict {
    if (this.failure) return ['bad', this.failure];
    if (!this.status || this.staleFor) return ['faint', 'Connecting'];
    const { missing, missingBytes, coverage } = this.status;
    if (missing.length > 0) {
      const memory = missingBytes ? `. ${showBytes(missingBytes)} of memory is missing` : '';
      return ['bad', `No node serves blocks ${missing.map(showRange).join(', ')}${memory}`];
    }
    const needed = this.#members.filter(
      (row) =>
        row.condition !== 'ready' && coverage.some((_, block) => holds(row.blocks, block) && !this.isReady(block)),
    );
    if (needed.length === 0) return ['good', 'All blocks served'];
    return [
      'warn',
      needed.map((row) => `Blocks ${showRange(row.blocks!)} wait for ${row.name} (${row.state})`).join('. '),
    ];
  }

  take(status: GatewayStatus): void {
    const atMs = Date.now();
    const gone = this.#members.map((row) => ({ row, atMs }));
    this.#members = status.nodes.map(rowOf);
    // A node that restarts at its old address has a new peer ID, and takes the place of its old self.
    const isBack = (row: Row): boolean =>
      this.#members.some(
        ({ peerId, address, isRelayed }) =>
          peerId === row.peerId || (!isRelayed && !row.isRelayed && nameAt(address) === nameAt(row.address)),
      );
    this.#lost = [...this.#lost, ...gone]
      .filter((each) => atMs - each.atMs < SHOW_LOST_MS && !isBack(each.row))
      .slice(-MAX_LOST);
    this.status = status;
    this.#statusAtMs = atMs;
    this.failure = undefined;
  }

  isReady(block: number): boolean {
    return this.#members.some(({ condition, blocks }) => condition === 'ready' && holds(blocks, block));
  }

  nameOf({ peerId, address }: RoutePart): string {
    return this.#find(peerId)?.name ?? nameAt(address);
  }

  /** Of a node or a relay. One that only other nodes reach is named as `sepal status` does. */
  nameOfPeer(peerId: string): string {
    const relay = this.status?.relays.find((each) => each.peerId === peerId);
    return relay ? nameAt(relay.address) : (this.#find(peerId)?.name ?? peerId.slice(-8));
  }

  /** What holds up an answer on this route, if anything does. */
  holdUp(route: readonly RoutePart[]): string | undefined {
    if (this.failure) return `${this.failure} You can wait, or press Stop.`;
    const isNeeded = ({ peerId, blocks }: Row): boolean =>
      route.length > 0
        ? route.some((part) => part.peerId === peerId)
        : blocks !== undefined && !this.isReady(blocks.start);
    const silent = this.#members.find((row) => row.condition === 'silent' && isNeeded(row));
    return silent && `Waiting for ${silent.name}, ${silent.state}. You can wait, or press Stop.`;
  }

  showMove({ from, code, afterTokens, to }: Move): string {
    const node = `${this.nameOf(from)} (blocks ${showRange(from)})`;
    const isGone = code === 'PEER_LOST' || code === 'PEER_TIMEOUT' || code === 'PEER_UNREACHABLE';
    const what = isGone ? 'was lost' : code === 'NODE_DRAINING' ? 'began to drain' : `failed with ${code}`;
    const where = to.length > 0 ? ` The answer moved to ${to.map((part) => this.nameOf(part)).join(' and ')}.` : '';
    return `${node} ${what} after ${afterTokens} ${afterTokens === 1 ? 'token' : 'tokens'}.${where}`;
  }

  #find(peerId: string): Row | undefined {
    return [...this.#members, ...this.#lost.map(({ row }) => row)].find((row) => row.peerId === peerId);
  }
}
