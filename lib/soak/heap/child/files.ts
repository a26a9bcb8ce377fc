import { readFileSync, statSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import { fileURLToPath } from 'node:url';
import { MB } from '../../../limits.js';

const MAX_FILE_BYTES = 256 * MB;

/** The path in a script's name, or the name itself. */
export function fileOf(script: string): string {
  if (!script.startsWith('file:///')) return script;
  try {
    return fileURLToPath(script);
  } catch {
    return script; // `vm` lets a script take any name.
  }
}

/** Without a BOM. Empty if there is no such file, or it is too large. */
export function readText(file: string): string {
  try {
    const stats = isAbsolute(file) && statSync(file);
    return stats && stats.isFile() && stats.size <= MAX_FILE_BYTES ? new TextDecoder().decode(readFileSync(file)) : '';
  } catch {
    return '';
  }
}
