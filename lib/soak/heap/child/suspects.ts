import { basename } from 'node:path';
import type { Suspect } from '../../report/types.js';
import type { Site } from './code.js';
import { byBytes, findGrowth, type Growth, mostlyDied, growsInPlace } from './growth.js';
import { compare, type Place } from './places.js';
import type { Snapshot } from './snapshot.js';
import { guessLocal, lineOfVariable, readLines } from './source.js';
import { isV8Internal, NONE, RetainerTree } from './tree.js';

const MAX_SUSPECTS = 5;
const MAX_CANDIDATES = 50;
const MAX_NAME_CHARS = 120;

/** How far to look, from a leaked object, for a function of the user's. */
const MAX_SEARCHED_NODES = 2_000;

type Culprit = Pick<Suspect, 'variable' | 'file' | 'line'>;

const clip = (name: string): string => (name.length > MAX_NAME_CHARS ? `${name.slice(0, MAX_NAME_CHARS)}…` : name);
const kindOf = (place: Place): string => clip(place.kind.split('\n')[0]!);
const shortly = (file: string): string =>
  clip(file.startsWith('node:') ? file : (/.*node_modules[\\/](.*)/.exec(file)?.[1] ?? basename(file)));
const at = ({ file, line }: Site): string => `${shortly(file)}:${line}`;
const chainTo = (place: Place): Place[] => (place.parent ? [...chainTo(place.parent), place] : []);

/** The rest of a list, after its first link. */
const repeats = (place: Place): boolean => place.isChain && place.kind === place.parent!.kind;

/** A step that the user cannot find in any source text. */
const isHiddenStep = (place: Place): boolean =>
  repeats(place) ||
  (place.link === 'internal' && /^(scope|function$|PromiseReaction)/.test(place.kind)) ||
  place.kind === '(GC roots)';

function culprit(variable: string | undefined, file?: string, line?: number): Culprit {
  return { ...(variable && { variable: clip(variable) }), ...(file && { file }), ...(line && { line }) };
}

/** Describes growth by the variables, files and lines of the user's code. */
class Explainer {
  constructor(
    readonly tree: RetainerTree,
    readonly survived: Uint8Array,
  ) {}

  siteOf(place: Place | undefined): Site | undefined {
    return place && place.example !== NONE ? this.tree.code.siteOf(place.example) : undefined;
  }

  /** The innermost of this author's variables on the way to `place`. */
  variableAbove(place: Place, author: Site['author']): Place | undefined {
    return chainTo(place).findLast(
      ({ link, parent }) => (link === 'variable' || link === 'local') && this.siteOf(parent)?.author === author,
    );
  }

  /** Sepal's tables grow and shrink with the sessions in flight. */
  isSepals(place: Place): boolean {
    return !this.variableAbove(place, 'user') && chainTo(place).some((step) => this.siteOf(step)?.author === 'sepal');
  }

  /** More sessions in flight are no leak, but the user's data that grows inside them may be. */
  withinSessions(growth: Growth): Growth[] {
    if (!this.isSepals(growth.place)) return [growth];
    const search = (place: Place): Growth[] => {
      if (place.growth < growth.bytes / 4) return [];
      if (this.variableAbove(place, 'user')) return growsInPlace(place) ? findGrowth(place) : [];
      return [...place.children.values()].flatMap(search);
    };
    const inside = search(growth.place);
    return inside.length > 0 || mostlyDied(growth.place) ? inside : [growth];
  }

  weightOf(place: Place): number {
    // A session's locals die with it, however much they grow while it lasts.
    const isTemporary = mostlyDied(place) && this.variableAbove(place, 'user')?.link !== 'local';
    return (isTemporary ? 0.01 : 1) * (this.isSepals(place) ? 0.1 : 1);
  }

  explain({ place, count, bytes }: Growth): Suspect {
    const chain = chainTo(place);
    const own = this.variableAbove(place, 'user');
    const callback = own ? undefined : this.#callbackOf(place);
    const variable = own ?? (callback ? undefined : this.#foreignVariable(chain));
    let found: Culprit = {};
    if (variable) found = this.#locate(variable);
    else if (callback)
      found = culprit(callback.name === 'default' ? undefined : callback.name, callback.file, callback.line);

    const last = repeats(place) ? place.parent : place;
    const shown = chain.filter((step) => step === variable || step === last || !isHiddenStep(step));
    const path = shown.map((step) => this.#describe(step, step === variable ? found.variable : undefined));
    // How Node comes to hold Sepal's own state tells the user nothing.
    const sepals = shown.indexOf(this.variableAbove(place, 'sepal')!);
    if (sepals > 2) path.splice(1, sepals - 1, '…');
    if (callback && callback !== this.siteOf(last))
      path.push(`${`function ${clip(callback.name)}`.trim()} (${at(callback)})`);
    const kind = bytes > 0 ? kindOf(place) : 'Array of numbers, which may be filling its spare room';
    return { kind, count, bytes, path, ...found };
  }

  #foreignVariable(chain: Place[]): Place | undefined {
    const place = chain.at(-1)!;
    const global = chain.find(({ link, parent }) => link === 'property' && parent!.kind === 'globalThis');
    const packaged = this.variableAbove(place, 'package');
    // A package that only leads to Sepal's state is not at fault.
    return packaged && packaged.depth > (this.variableAbove(place, 'sepal')?.depth ?? 0) ? packaged : global;
  }

  #locate(variable: Place): Culprit {
    const site = this.siteOf(variable.parent);
    if (!site) return culprit(variable.name);
    const lines = readLines(site.file);
    if (variable.link === 'variable') {
      const usedAt = variable.parent!.link === 'root' ? null : site.line;
      return culprit(variable.name, site.file, lineOfVariable(lines, variable.name, usedAt));
    }
    const registers = [...variable.parent!.children.values()]
      .filter(({ link, kind, count }) => link === 'local' && kind === variable.kind && count > 0)
      .sort((a, b) => Number(a.name) - Number(b.name));
    const local = guessLocal(lines, site.line, {
      kind: kindOf(variable),
      rank: registers.indexOf(variable),
      total: registers.length,
    });
    return culprit(local?.name, site.file, local?.line ?? site.line);
  }

  /** The function of the user's that most of the new objects lead to. */
  #callbackOf({ newNodes }: Place): Site | undefined {
    const sites = newNodes.map((node) => this.#nearestCallback(node)).filter((site) => site !== undefined);
    const votes = (site: Site): number => sites.filter((other) => other === site).length;
    return sites.toSorted((a, b) => votes(b) - votes(a))[0];
  }

  /** Searches only through new objects, because an old one is shared and leads to unrelated code. */
  #nearestCallback(start: number): Site | undefined {
    const { heap, code } = this.tree;
    const seen = new Set([start]);
    for (const node of seen) {
      const site = code.isScope(node) ? undefined : code.siteOf(node);
      if (site?.author === 'user') return site;
      if (this.survived[node] || isV8Internal(heap, node)) continue;
      for (const edge of heap.edges(node)) {
        if (seen.size >= MAX_SEARCHED_NODES) break;
        if (heap.edgeType(edge) !== 'weak') seen.add(heap.targets[edge]!);
      }
    }
    return undefined;
  }

  #describe(place: Place, localName: string | undefined): string {
    const site = this.siteOf(place);
    const isScope = kindOf(place) === 'scope';
    if (isScope && place.link === 'root' && site) return `module ${shortly(site.file)}`;
    const kind = kindOf(place) + (site && !isScope ? ` (${at(site)})` : '');
    const name = clip(place.name).replace(/^<symbol (.*)>$/, '[$1]');
    const label = {
      root: '',
      variable: name,
      local: localName ?? 'a local variable',
      property: name.startsWith('[') ? name : `.${name}`,
      entry: '[…]',
      internal: name.includes('WeakMap') ? name : '',
    }[place.link];
    return label ? `${label}: ${kind}` : kind;
  }
}

/** What grew between two snapshots of one thread, best first. */
export function findSuspects(before: Snapshot, after: Snapshot, workBetween: number): Suspect[] {
  const tree = new RetainerTree(after);
  const { places, survived } = compare(new RetainerTree(before), tree);
  const explainer = new Explainer(tree, survived);
  const scored = findGrowth(places[0]!)
    .filter(({ place, bytes }) => place.parent && bytes >= Math.max(1_024, workBetween / 20))
    .sort(byBytes)
    .slice(0, MAX_CANDIDATES)
    .flatMap((growth) => explainer.withinSessions(growth))
    .map((growth) => ({ growth, score: growth.bytes * explainer.weightOf(growth.place) }));

  // A full array grows its store by half, and a snapshot shows neither its length nor its numbers. So between two
  // jumps, an array of numbers is known only by its size.
  const isUsers = (place: Place): boolean => explainer.variableAbove(place, 'user') !== undefined;
  if (!scored.some(({ growth: { place } }) => isUsers(place) && !mostlyDied(place))) {
    const [place] = places
      .filter(({ kind, numbersBytes }) => kind === 'Array' && numbersBytes >= Math.max(16_384, 4 * workBetween))
      .filter((array) => array.count === 1 && array.diedBytes === 0 && isUsers(array))
      .sort((a, b) => b.numbersBytes - a.numbersBytes);
    if (place) {
      scored.push({ growth: { place, count: 0, bytes: 0 }, score: Math.min(place.numbersBytes / 3, 8 * workBetween) });
    }
  }

  scored.sort((a, b) => b.score - a.score);
  const best = scored.filter(({ score }) => score >= scored[0]!.score / 20);
  return merge(best.map(({ growth }) => explainer.explain(growth))).slice(0, MAX_SUSPECTS);
}

/** What is blamed on one callback can be held in several places: a port has an object in C++ and one in JavaScript. */
function merge(suspects: Suspect[]): Suspect[] {
  const merged = new Map<string | Suspect, Suspect>();
  for (const suspect of suspects) {
    const end = suspect.path.at(-1)!;
    const key = end.startsWith('function ') ? `${suspect.file} ${suspect.line} ${end}` : suspect;
    const first = merged.get(key);
    if (first) first.bytes += suspect.bytes;
    else merged.set(key, suspect);
  }
  return [...merged.values()];
}
