import type { GatewayStatus, NodeStatus } from '../status.js';
import { byId, make, update } from './dom.js';
import { holds, type Row, showBytes, showRange, type Swarm } from './swarm.js';
import type { Element } from './window.js';

const COLOURS = { ready: 'served', unready: 'unready', silent: 'unready', lost: 'missing' };
const TONES = { ready: '', unready: 'warn', silent: 'warn', lost: 'bad' };
const MAX_SHOWN_LINKS = 24;

const bar = ({ coverage }: GatewayStatus, colourOf: (block: number) => string): Element =>
  make('div', 'blocks', ...coverage.map((_, block) => make('i', colourOf(block))));

function totals({ gauges, nodes }: GatewayStatus): Element {
  const sum = (read: (report: NonNullable<NodeStatus['report']>) => number | undefined): number =>
    nodes.reduce((total, { report }) => total + ((report && read(report)) ?? 0), 0);
  const figures = Object.entries({
    Running: gauges.running,
    Queued: gauges.queued,
    'Kept for reuse': gauges.keptSessions,
    'Node sessions': sum((report) => report.gauges.sessions),
    'Pushes used': sum((report) => report.pushes.used),
    'KV memory': showBytes(sum((report) => report.gauges.kvBytes)),
  });
  return make(
    'dl',
    '',
    ...figures.map(([name, value]) => make('div', '', make('dt', '', name), make('dd', '', `${value}`))),
  );
}

function factsOf({ report, freeKvBytes, python }: NodeStatus): string {
  if (!report) return python ? 'A Petals server' : '';
  const { sessions = 0, kvBytes = 0 } = report.gauges;
  return `sessions ${sessions} · KV ${showBytes(kvBytes)} (${showBytes(freeKvBytes)} free) · pushes used ${report.pushes.used}`;
}

function nodeRow(
  status: GatewayStatus,
  { peerId, name, address, blocks, condition, state, node, reason }: Row,
): Element {
  const used = condition === 'ready' ? status.routes.flat().filter((part) => part.peerId === peerId) : [];
  const colourOf = (block: number): string =>
    used.some((part) => holds(part, block)) ? 'route' : holds(blocks, block) ? COLOURS[condition] : '';
  return make(
    'li',
    { class: condition, title: address },
    make('b', '', name),
    blocks ? ` blocks ${showRange(blocks)}, ` : ' ',
    make('span', TONES[condition], state),
    bar(status, colourOf),
    make(
      'small',
      condition === 'silent' ? 'stale' : '',
      node ? factsOf(node) : (reason?.replace(/\/p2p\/\w+/g, '') ?? ''),
    ),
  );
}

const relayRow = (swarm: Swarm, { peerId, address }: GatewayStatus['relays'][number]): Element =>
  make('li', { title: address }, make('b', '', swarm.nameOfPeer(peerId)), ' relay');

function linkList(swarm: Swarm, { links }: GatewayStatus): Element[] {
  if (links.length === 0) return [];
  const rows = links
    .slice(0, MAX_SHOWN_LINKS)
    .map(({ from, to, roundTripMs, via }) =>
      make(
        'li',
        '',
        `${from ? swarm.nameOfPeer(from) : 'This gateway'} ↔ ${swarm.nameOfPeer(to)}: `,
        `${roundTripMs.toFixed(roundTripMs < 10 ? 1 : 0)}\u00a0ms, `,
        via ? make('span', 'warn', `relayed by ${swarm.nameOfPeer(via)}`) : 'direct',
      ),
    );
  if (links.length > rows.length) rows.push(make('li', '', `and ${links.length - rows.length} more`));
  return [make('h2', '', 'Links and their round trips'), make('ul', { id: 'links' }, ...rows)];
}

function showRoute(swarm: Swarm, { request, routes, lastRoute }: GatewayStatus): string {
  const route = routes.length === 0 ? lastRoute : request?.route.length ? request.route : routes.at(-1)!;
  if (route.length === 0) return '';
  // The last node passes each new token back to the first.
  const back = route.length > 1 ? [swarm.nameOf(route[0]!)] : [];
  const hops = [...route.map((part) => `${swarm.nameOf(part)} (${showRange(part)})`), ...back];
  return `${routes.length > 0 ? 'Route in use' : 'Last route'}: ${hops.join(' → ')}`;
}

export function drawSwarm(swarm: Swarm): void {
  const { status, staleFor, verdict } = swarm;
  update(byId('state'), make('span', ...verdict));
  if (!status) return;
  update(byId('model'), status.model);
  const figures = make(
    'div',
    staleFor ? 'stale' : '',
    totals(status),
    make('h2', '', 'Blocks and nodes'),
    bar(status, (block) => (swarm.isReady(block) ? 'served' : status.coverage[block] ? 'unready' : 'missing')),
    make(
      'ul',
      { id: 'nodes' },
      ...swarm.rows.map((row) => nodeRow(status, row)),
      ...status.relays.map((relay) => relayRow(swarm, relay)),
    ),
    make('p', { id: 'route' }, showRoute(swarm, status)),
    ...linkList(swarm, status),
  );
  const age = staleFor ? [make('p', { id: 'age', class: 'warn' }, `These figures are ${staleFor} old.`)] : [];
  update(byId('figures'), make('div', '', ...age), figures);
}
