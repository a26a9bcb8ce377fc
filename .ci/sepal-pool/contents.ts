// What `sepal-pool` holds: whatever its entry points reach. Files are named by their path in `dist/lib/`.
import { readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join, posix } from 'node:path';
import { messageOf } from '../../lib/errors.js';
import { referencesOf } from './references.js';

export const ENTRY_POINTS = { '.': 'index.js', './soak': 'soak/index.js', './soak/watch': 'soak/watch-entry.js' };
export const COMMAND = 'cli/pool-main.js';

/** The soak refuses the swarm scenario before it would load it, and the manifest is written anew. */
const LEFT_OUT = ['soak/load/scenarios/swarm.js', '../../package.json'];
const FORBIDDEN = /^(model|swarm|petals|gateway|\.\.)\//;

export interface Contents {
  files: string[];
  packages: string[];
}

export const declarationOf = (file: string): string => file.replace(/\.([cm]?)js$/, '.d.$1ts');
const isDeclaration = (file: string): boolean => /\.d\.[cm]?ts$/.test(file);
const packageOf = (specifier: string): string => specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/');

/** `lib` is the compiled folder. Throws, with the chain of imports, for a file that is missing or does not belong. */
export function contentsOf(lib: string): Contents {
  const entries = Object.values(ENTRY_POINTS);
  /** For each file, the files that lead to it. */
  const chains = new Map([...entries, ...entries.map(declarationOf), COMMAND].map((file) => [file, [file]]));
  const packages = new Set<string>();

  function filesNeededBy(file: string): string[] {
    if (FORBIDDEN.test(file)) throw new Error('It is no part of the pool or the soak');
    const code = readFileSync(join(lib, file), 'utf8');
    if (!/\.[cm]?[jt]s$/.test(file)) return [];
    const { specifiers, ownFiles } = referencesOf(code);
    const needed = isDeclaration(file) ? [] : ownFiles;
    for (const specifier of specifiers) {
      if (specifier.startsWith('.')) needed.push(posix.join(posix.dirname(file), specifier));
      else if (!isBuiltin(specifier)) packages.add(packageOf(specifier));
    }
    return isDeclaration(file) ? needed.map(declarationOf) : needed;
  }

  // This also visits the entries that it adds.
  for (const [file, chain] of chains) {
    try {
      for (const needed of filesNeededBy(file)) {
        if (!chains.has(needed) && !LEFT_OUT.includes(needed)) chains.set(needed, [...chain, needed]);
      }
    } catch (cause) {
      throw new Error(`Cannot pack ${chain.join(' -> ')}: ${messageOf(cause)}`, { cause });
    }
  }
  return { files: [...chains.keys()].sort(), packages: [...packages].sort() };
}
