import { basename } from 'node:path';
import { clip } from '../../../errors.js';
import type { Suspect } from '../../report/types.js';
import type { Site } from './code.js';
import type { Growth } from './growth.js';
import type { Holder, Holders } from './holder.js';
import { chainTo, type Place, shortKind } from './places.js';
import type { Scripts } from './scripts.js';

const MAX_NAME_CHARS = 120;

const clipName = (name: string): string => clip(name, MAX_NAME_CHARS);
const shortly = (file: string): string =>
  clipName(file.startsWith('node:') ? file : (/.*node_modules[\\/](.*)/.exec(file)?.[1] ?? basename(file)));
const at = ({ file, line }: Site): string => `${shortly(file)}:${line}`;

/** The rest of a list, after its first link. */
const repeats = (place: Place): boolean => place.isChain && place.kind === place.parent!.kind;

/** A step that the user cannot find in any source text. */
const isHiddenStep = (place: Place): boolean =>
  repeats(place) ||
  (place.link === 'internal' && /^(scope|function$|PromiseReaction)/.test(place.kind)) ||
  place.name.startsWith('get ') ||
  place.kind === '(GC roots)';

/** Without the parts that are not known. */
function whereOf({ variable, file, line }: Holder['own']): Pick<Suspect, 'variable' | 'file' | 'line'> {
  return { ...(variable && { variable: clipName(variable) }), ...(file && { file }), ...(line && { line }) };
}

function stepText(place: Place, site: Site | undefined, writtenName: string | undefined): string {
  const isScope = shortKind(place) === 'scope';
  if (isScope && place.link === 'root' && site) return `module ${shortly(site.file)}`;
  const kind = clipName(shortKind(place)) + (site && !isScope ? ` (${at(site)})` : '');
  const name = clipName(writtenName ?? place.name)
    .replace(/^<symbol (#.*)>$/, '$1')
    .replace(/^<symbol (.*)>$/, '[$1]');
  const label = {
    root: '',
    variable: name,
    local: writtenName ? name : 'a local variable',
    property: name.startsWith('[') ? name : `.${name}`,
    entry: '[…]',
    internal: name.includes('WeakMap') ? name : '',
  }[place.link];
  return label ? `${label}: ${kind}` : kind;
}

function pathTo(place: Place, { own, named, callback }: Holder, holders: Holders): string[] {
  const last = repeats(place) ? place.parent : place;
  const shown = chainTo(place)
    .slice(1)
    .filter((step) => step === named?.step || step === last || !isHiddenStep(step));
  const path = shown.map((step) => stepText(step, holders.siteOf(step), step === named?.step ? named.name : undefined));
  // The modules of a bundle share one scope, so only its variable tells which of them is meant.
  if (named?.step.parent!.link === 'root' && own.file && path[0]!.startsWith('module '))
    path[0] = `module ${shortly(own.file)}`;
  // How Node and packages come to hold the user's variable, or Sepal's state, tells the user nothing.
  const isFromUsers = holders.siteOf(shown[0])?.author === 'user';
  const first = shown.indexOf(
    (isFromUsers ? undefined : named?.step.parent?.parent) ?? holders.variableAbove(place, 'sepal')!,
  );
  if (first > 2) path.splice(1, first - 1, '…');
  if (callback && callback !== holders.siteOf(last)) {
    path.push(`${`function ${clipName(callback.name)}`.trim()} (${at(callback)})`);
  }
  return path;
}

/** Growth in the words of the user's code: its variable, line, package and path. */
export function describe({ place, ...amounts }: Growth, holders: Holders, scripts: Scripts): Suspect {
  const holder = holders.find(place, amounts.count === 0);
  const { own, foreign } = holder;
  return {
    kind: amounts.bytes > 0 ? clipName(shortKind(place)) : 'Array of numbers, which may be filling its spare room',
    ...amounts,
    path: pathTo(place, holder, holders),
    ...whereOf(own),
    ...(foreign && { package: { ...scripts.packageOf(foreign.file), ...whereOf(foreign) } }),
  };
}
