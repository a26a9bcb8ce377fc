// Which of a repository's or a folder's files make up one GGUF model, by llama.cpp's naming.
import { posix } from 'node:path';
import { SepalError, show } from '../../errors.js';
import { broken } from '../checkpoint/files.js';

const DEFAULT_QUANT = 'Q4_K_M';
const PART = /-(?!00000)(\d{5})-of-(?!00000)(\d{5})(\.gguf)$/i;
/** Vision projectors, calibration data and draft models. */
const COMPANION = /mmproj|imatrix|(mtp|eagle3|dflash|dspark)-/;
const QUANT = /(?<=^|[-._/])(UD-)?([IT]?Q\d|B?FP?\d\d|MXFP\d|NVFP\d)\w*(?=[-./])/gi;

export const isGgufName = (name: string): boolean => /\.gguf$/i.test(name);

export const isModelGguf = (name: string): boolean => isGgufName(name) && !COMPANION.test(posix.basename(name));

/** What to put after the colon to get this file. */
export const quantOf = (name: string): string =>
  name.match(QUANT)?.at(-1)?.toUpperCase() ?? posix.basename(name).replace(PART, '$3').slice(0, -'.gguf'.length);

/** All the parts of the model that `name` is one of, in order. */
export function partsOf(name: string): string[] {
  const count = Number(PART.exec(name)?.[2] ?? 1);
  return Array.from({ length: count }, (_, at) => name.replace(PART, `-${String(at + 1).padStart(5, '0')}-of-$2$3`));
}

/** `names` have "/" between folders. `where` is for messages. */
export function chooseGguf(where: string, names: readonly string[], quant: string | undefined): string[] {
  const models = names.filter(isModelGguf);
  const wanted = (quant ?? DEFAULT_QUANT).toUpperCase();
  const pattern = new RegExp(`(^|[-._/])${wanted.replace(/\W/g, '\\$&')}($|[-./])`, 'i');
  const isExact = (name: string): number => Number(quantOf(name).toUpperCase() === wanted);
  // Of several, the plainest: Q4_K_XL before UD-Q4_K_XL, and one file before the same in parts.
  const [best] = models
    .filter((name) => pattern.test(name))
    .sort((a, b) => isExact(b) - isExact(a) || a.length - b.length || (a < b ? -1 : 1));
  if (best === undefined) {
    const quants = [...new Set(models.map(quantOf))].sort();
    const advice = quants.length > 0 ? `Add one of these after a colon: ${quants.join(', ')}` : 'Leave out the colon';
    const lacks = quants.length > 0 ? `GGUF file for ${show(quant ?? DEFAULT_QUANT)}` : 'GGUF model';
    throw new SepalError('MODEL_NOT_FOUND', `${where} has no ${lacks}. ${advice}`);
  }
  const parts = partsOf(best);
  const missing = parts.find((part) => !names.includes(part));
  if (missing) throw broken(where, `lacks ${missing}, which is one of ${parts.length} parts`);
  return parts;
}
