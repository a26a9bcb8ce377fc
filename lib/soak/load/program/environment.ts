import { accessSync, constants, mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import children from '../../measure/probe/children.cjs';
import type { ProbeServer } from '../../measure/probe-server.js';

const quoted = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * A script such as `NODE_OPTIONS=--enable-source-maps node server.js` drops the probe. So PATH starts with a folder
 * whose `node` puts it back and then becomes the real one. Returns that PATH.
 */
function pathWithShim(folder: string, path: string): string {
  const nodes = path.split(delimiter).map((each) => resolve(each, 'node'));
  const node = nodes.find(isProgram);
  if (node === undefined || process.platform === 'win32') return path;
  const flag = quoted(children.PRELOAD_FLAG);
  const script = `#!/bin/sh
case "$NODE_OPTIONS" in *${flag}*) ;; *) export NODE_OPTIONS=${flag}" $NODE_OPTIONS" ;; esac
exec ${quoted(node)} "$@"
`;
  const bin = join(folder, 'bin');
  mkdirSync(bin);
  writeFileSync(join(bin, 'node'), script, { mode: 0o700 });
  return `${bin}${delimiter}${path}`;
}

/** This process's environment, with what makes every Node process below it connect to `server`. */
export function probedEnvironment({ address, folder }: ProbeServer): NodeJS.ProcessEnv {
  const { NODE_OPTIONS, PATH } = process.env;
  return {
    ...process.env,
    ...children.probeVariables(address, NODE_OPTIONS),
    ...(PATH && { PATH: pathWithShim(folder, PATH) }),
  };
}
