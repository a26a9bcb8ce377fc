// What the terminal and the page both say about a suspect.
import { bytesText, whole } from './text.js';
import type { Suspect } from './types.js';

/** A suspect that explains less of the growth is a lead, and is never given as the cause. */
const MIN_SHARE = 0.1;

export const explainsLittle = ({ share = 1 }: Suspect): boolean => share < MIN_SHARE;

/** Its count is 0 where the same objects grew larger, and so are its bytes where the snapshots could not tell. */
export function growthText({ kind, count, bytes }: Suspect): string {
  if (count > 0) return `${whole(count)} more of ${kind}, ${bytesText(bytes)}`;
  return bytes > 0 ? `${kind} grew by ${bytesText(bytes)}` : kind;
}

export const lineText = ({ file, line }: Pick<Suspect, 'file' | 'line'>): string | undefined =>
  file && (line ? `${file}:${line}` : file);

export const packageText = ({ name, version }: NonNullable<Suspect['package']>): string =>
  version ? `${name} ${version}` : name;

/** Undefined for a report that was stored without shares. */
export function shareText(suspect: Suspect): string | undefined {
  const { share, bytes } = suspect;
  if (share === undefined) return undefined;
  const percent = share < 0.01 ? 'under 1%' : `${explainsLittle(suspect) ? 'only' : 'about'} ${whole(100 * share)}%`;
  return `It ${bytes > 0 ? 'explains' : 'could explain'} ${percent} of this thread's growth`;
}

export const NO_HOLDER_TEXT =
  'No holder was found for most of the growth. It may have paused between the heap snapshots, or be in memory that they do not show';

function whereText(where: Pick<Suspect, 'variable' | 'file' | 'line'>): string {
  return [where.variable, lineText(where)].filter(Boolean).join(' in ');
}

/** The best suspect, for a terminal. */
export function suspectLines(suspect: Suspect): string[] {
  const { package: dependency, variable, path } = suspect;
  const [own, share] = [whereText(suspect), shareText(suspect)];
  const holder = dependency
    ? `, held by the package ${packageText(dependency)} (${whereText(dependency)})`
    : own && `, held ${variable ? 'by' : 'in'} ${own}`;
  const lines = explainsLittle(suspect)
    ? [NO_HOLDER_TEXT, `The best lead is ${growthText(suspect)}${holder}. ${share}`]
    : [`${growthText(suspect)}${holder}`, dependency && own && `Your nearest line: ${own}`, path.join(' -> '), share];
  return lines.flatMap((line) => (line ? [`    ${line}`] : []));
}
