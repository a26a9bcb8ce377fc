import type { Command } from 'commander';
import { SepalError, show } from '../errors.js';
import type { Stored } from '../model/hub/inventory.js';
import { printable } from './printable.js';
import { showBytes } from './terminal.js';

export function addCache(program: Command): void {
  const cache = program.command('cache').description('list or remove what Sepal has stored of models');
  cache.command('list', { isDefault: true }).description('list it').option('--json', 'print it as JSON').action(list);
  cache
    .command('remove')
    .description('remove it; files in the Hugging Face cache stay')
    .argument('[model]', 'as listed; OWNER/NAME stands for all its quantisations')
    .option('--all', 'remove everything')
    .action(async (model: string | undefined, { all = false }: { all?: boolean }, command: Command) => {
      if (all === (model !== undefined)) command.error('error: give either a model or --all');
      await remove(model);
    });
}

const total = (entries: Stored[]): string => showBytes(entries.reduce((sum, { bytes }) => sum + bytes, 0));

const staysIn = (folder: string): string =>
  `Whole files from the hub are in the Hugging Face cache, ${folder}. Other programs share it, so Sepal removes nothing there.`;

async function list({ json }: { json?: boolean }): Promise<void> {
  const { listStored } = await import('../model/hub/inventory.js');
  const { hubCache } = await import('../model/hub/hub-settings.js');
  const entries = await listStored();
  if (json) return console.log(JSON.stringify(entries));
  const rows = [
    ['MODEL', 'KIND', 'SIZE', 'FOLDER'],
    ...entries.map(({ model, kind, bytes, folder }) => [model ?? '-', kind, showBytes(bytes), folder]),
  ];
  const pad = (cell: string, column: number): string =>
    cell.padEnd(Math.max(...rows.map((row) => row[column]!.length)));
  const lines = rows.map((row) => row.map(pad).join('  ').trimEnd());
  const summary = entries.length > 0 ? [...lines, '', `${total(entries)} in all.`] : ['Sepal has stored nothing.'];
  console.log(printable([...summary, staysIn(hubCache())].join('\n')));
}

async function remove(model: string | undefined): Promise<void> {
  const { hubFolderOf, removeStored } = await import('../model/hub/inventory.js');
  const { hubCache } = await import('../model/hub/hub-settings.js');
  const removed = await removeStored(model);
  const kept = model === undefined ? hubCache() : hubFolderOf(model);
  if (model !== undefined && removed.length === 0) {
    const advice = kept ? staysIn(kept) : '"sepal cache" lists what it has';
    throw new SepalError('MODEL_NOT_FOUND', `Sepal has stored nothing of ${show(model)}. ${advice}`);
  }
  console.log(printable(`Removed ${total(removed)}.${kept ? ` ${staysIn(kept)}` : ''}`));
}
