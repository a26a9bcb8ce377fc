import type { Command } from 'commander';
import type { SwarmStatus } from '../swarm/index.js';
import { showContext } from '../swarm/rules/context.js';
import { showRanges } from '../swarm/rules/ranges.js';
import { showShortfall } from '../swarm/rules/shortfall.js';
import { addJoinFlags, type JoinFlags } from './flags.js';
import { addSwarmFlag } from './kept.js';
import { printable } from './printable.js';
import { findClientSwarm } from './swarm.js';
import { createLogger, showBytes } from './terminal.js';

const MAX_SHOWN_SESSIONS = 40;
const MAX_SHOWN_LINKS = 40;

export function addStatus(program: Command): void {
  const command = program
    .command('status')
    .description("show a swarm's coverage, its nodes and links, and who holds which memory")
    .option('--json', 'print it all as JSON');
  addJoinFlags(addSwarmFlag(command), 'warn').action(async (flags: JoinFlags & { json?: boolean }) => {
    const { swarmStatus } = await import('../swarm/index.js');
    const logger = await createLogger(flags.logLevel);
    const status = await swarmStatus({ ...(await findClientSwarm(flags, logger)).network, logger });
    console.log(flags.json ? JSON.stringify(status) : printable(renderStatus(status)));
  });
}

/** Peer IDs all begin alike. */
const short = (id: string): string => id.slice(-8);

function table(rows: (string | number)[][]): string {
  const widths = rows[0]!.map((_, column) => Math.max(...rows.map((row) => String(row[column] ?? '').length)));
  return rows
    .map((row) =>
      row
        .map((cell, column) => String(cell).padEnd(widths[column]!))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}

const withoutPeer = (address: string): string => address.replace(/\/p2p\/.*/, '');

function renderLinks({ links }: SwarmStatus): string {
  const shown = links.slice(0, MAX_SHOWN_LINKS);
  const rows = shown.map(({ from, to, roundTripMs, via }) => [
    `${from ? short(from) : 'here'} - ${short(to)}`,
    `${roundTripMs.toFixed(roundTripMs < 10 ? 1 : 0)} ms`,
    via ? `relayed by ${short(via)}` : 'direct',
  ]);
  const more = links.length > shown.length ? `\nand ${links.length - shown.length} more, which --json has` : '';
  return table([['LINK', 'ROUND TRIP', 'PATH'], ...rows]) + more;
}

export function renderStatus(status: SwarmStatus): string {
  const { model, coverage, missing, missingBytes, nodes, relays, unreachable, contextTokens, modelContextTokens } =
    status;
  const context =
    modelContextTokens && missing.length === 0 ? `\n${showContext(contextTokens!, modelContextTokens)}.` : '';
  const shortfall = missingBytes === undefined ? '' : `\n${showShortfall(missingBytes)}.`;
  const bar = coverage.map((count) => (count === 0 ? '.' : count > 9 ? '+' : count)).join('');
  const gaps = missing.length > 0 ? `blocks ${showRanges(...missing)} are missing` : 'all are served';
  const sessions = nodes
    .flatMap(({ peerId: node, report }) => (report?.sessions ?? []).map((session) => ({ node, ...session })))
    .sort((a, b) => b.kvBytes - a.kvBytes);
  const open = nodes.reduce((total, { report }) => total + (report?.gauges.sessions ?? 0), 0);
  const shown = sessions.slice(0, MAX_SHOWN_SESSIONS);
  return [
    model
      ? `${model}: ${coverage.length} blocks, ${gaps}\n[${bar}]  nodes for each block${context}${shortfall}`
      : 'No node answers.',
    table([
      ['NODE', 'BLOCKS', 'STATE', 'BLOCKS/S', 'FREE KV', 'PUSHES SENT', 'DROPPED', 'RECEIVED', 'USED', 'ADDRESS'],
      ...nodes.map(({ peerId, blocks, state, throughput, freeKvBytes, report, error, address, python }) => [
        ...[
          short(peerId),
          blocks ? showRanges(blocks) : '-',
          [state, ...(report?.faults ?? [])].join(', '),
          throughput ? Math.round(throughput) : '-',
        ],
        python ? `${freeKvBytes} tokens` : showBytes(freeKvBytes),
        ...(['sent', 'dropped', 'received', 'used'] as const).map((name) => report?.pushes[name] ?? '-'),
        withoutPeer(address) + (python ? ' (Petals)' : '') + (error ? ` (no report: ${error})` : ''),
      ]),
      ...relays.map(({ peerId, address }) => [
        short(peerId),
        '-',
        'relay',
        ...Array<string>(6).fill('-'),
        withoutPeer(address),
      ]),
      ...unreachable.map(({ peerId, blocks, reason }) => [
        ...[short(peerId), blocks ? showRanges(blocks) : '-', 'UNREACHABLE', '-', '-', '-', '-', '-', '-'],
        reason.replaceAll('\n', ' '),
      ]),
    ]),
    ...(status.links.length > 0 ? [renderLinks(status)] : []),
    shown.length === 0
      ? 'No session is open.'
      : table([
          ['SESSION', 'NODE', 'CLIENT', 'HANDLER', 'AGE', 'QUEUE', 'KV'],
          ...shown.map(({ id, node, peerId, handler, ageMs, queued, kvBytes }) => [
            ...[short(id), short(node), short(peerId), handler, `${Math.round(ageMs / 1000)} s`, queued],
            showBytes(kvBytes),
          ]),
        ]) + (open > shown.length ? `\nand ${open - shown.length} smaller ones` : ''),
  ].join('\n\n');
}
