import type { Suspect } from '../../report/types.js';
import type { Site } from './code.js';
import { declarationsOf, guessLocal, guessVariable } from './declarations.js';
import { chainTo, OR, type Place, shortKind } from './places.js';
import type { Author, Script } from './scripts.js';
import { nameOf, startOf, type Syntax } from './syntax.js';
import { isV8Internal, NONE, type RetainerTree } from './tree.js';
import { fills, isRequired, keysOf, useOfPackage, writesOf } from './uses.js';

/** How far to look, from a leaked object, for a function. */
const MAX_SEARCHED_NODES = 2_000;
/** A listener, a timer or a promise has its callback within this many steps. */
const CALLBACK_STEPS = 2;
const MANY_METHODS = 10;

interface Located extends Pick<Suspect, 'variable' | 'file' | 'line'> {
  author?: Author;
  /** The variable is only what a `require` returned. */
  isRequired?: boolean;
}

/** Who holds what grew at a place. */
export interface Holder {
  /** The nearest that the user's own code comes. It may be empty. */
  own: Located;
  /** Where a package holds it, or registered it with Node. */
  foreign?: (Located & { file: string }) | undefined;
  /** The variable's step in the path, and its name as it was written. */
  named?: { step: Place; name: string | undefined } | undefined;
  /** The function that the objects lead to, where the path alone does not show who made them. */
  callback?: Site | undefined;
}

function locatedAt(script: Script, node: Syntax): Located {
  const { name, ...origin } = script.originOf(startOf(node));
  return { ...origin, variable: name ?? nameOf(node), isRequired: isRequired(node) };
}

const locatedIn = ({ name, file, line }: Site): Located & { file: string } => ({
  variable: name === 'default' ? undefined : name,
  file,
  line,
});

/** Finds the variables, packages and lines behind places. */
export class Holders {
  readonly #tree: RetainerTree;
  readonly #survived: Uint8Array;
  readonly #declared = new Map<Place, Located>();

  constructor(tree: RetainerTree, survived: Uint8Array) {
    this.#tree = tree;
    this.#survived = survived;
  }

  siteOf(place: Place | undefined): Site | undefined {
    return place && place.example !== NONE ? this.#tree.code.siteOf(place.example) : undefined;
  }

  /** The innermost of this author's variables on the way to `place`. */
  variableAbove(place: Place, author: Author): Place | undefined {
    return chainTo(place).findLast((step) => {
      const script = (step.link === 'variable' || step.link === 'local') && this.siteOf(step.parent)?.script;
      // In a bundle, the user's variables and those of packages share one scope.
      return script && (script.author === 'user' ? this.#declarationOf(step).author : script.author) === author;
    });
  }

  /** `grewInPlace` says that `place` is itself what holds more, and not what there is more of. */
  find(place: Place, grewInPlace: boolean): Holder {
    const variable = this.variableAbove(place, 'user');
    const chain = chainTo(place);
    // A package that only leads to the user's state, or to Sepal's, is not at fault.
    const from = Math.max(variable?.depth ?? 1, this.variableAbove(place, 'sepal')?.depth ?? 1);
    const holders = chain.slice(from, grewInPlace ? undefined : -1);
    const packaged = holders.findLast((step) => this.#packageSiteOf(step));
    const isNodes = !variable || chain.slice(from + 1).some((step) => this.#isInNodesList(step));

    const property =
      (packaged || !variable || this.#isPackageMade(variable)) &&
      this.#usersProperty(chain.slice(packaged?.depth ?? from));
    if (property) return property;

    const registered = !packaged && isNodes ? this.#mostCommon(place, (node) => this.#callbackAt(node)) : undefined;
    const inPackage = packaged ? this.#locateInPackage(place, packaged, from) : undefined;
    const foreign = inPackage ?? (registered?.author === 'package' ? locatedIn(registered) : undefined);
    const callback = variable && !foreign ? undefined : this.#mostCommon(place, (node) => this.#usersFunction(node));
    if (variable) {
      const declared = this.#declarationOf(variable);
      const use = foreign && declared.isRequired ? this.#useOf(foreign.file, chain) : undefined;
      return { own: use ?? declared, foreign, callback, named: { step: variable, name: declared.variable } };
    }
    if (callback) return { own: locatedIn(callback), foreign, callback };
    const global = chain.find(({ link, parent }) => link === 'property' && parent!.kind === 'globalThis');
    return { own: (foreign && this.#useOf(foreign.file, chain)) ?? { variable: global?.name }, foreign };
  }

  #declarationOf(variable: Place): Located {
    if (!this.#declared.has(variable)) this.#declared.set(variable, this.#findDeclaration(variable));
    return this.#declared.get(variable)!;
  }

  #findDeclaration(variable: Place): Located {
    const scope = variable.parent!;
    const { script, position, file, line, author } = this.siteOf(scope)!;
    const { name, kind } = variable;
    if (variable.link === 'local') {
      const registers = [...scope.children.values()]
        .filter((other) => other.link === 'local' && other.kind === kind && other.count > 0)
        .sort((a, b) => Number(a.name) - Number(b.name));
      const among = { kind: shortKind(variable), rank: registers.indexOf(variable), total: registers.length };
      const local = guessLocal(script, position, among);
      return local ? locatedAt(script, local) : { file, line, author };
    }
    if (name.includes(OR)) {
      const guess = guessVariable(script, name.split(OR), position, shortKind(variable));
      return guess ? locatedAt(script, guess) : { variable: name, file, line, author };
    }
    const isModule = scope.link === 'root';
    const declared = declarationsOf(script, name, position).at(isModule ? 0 : -1);
    // An export of CommonJS need not be declared.
    const node = declared ?? (isModule ? (writesOf(script, name)[0] ?? keysOf(script, name).at(-1)) : undefined);
    return node ? locatedAt(script, node) : { variable: name, file, line: isModule ? undefined : line, author };
  }

  /** The package's function, scope or class at this step, if it has one. */
  #packageSiteOf(step: Place): Site | undefined {
    if (step.example === NONE) return undefined;
    const site = this.siteOf(step);
    return (site ? [site] : this.#tree.code.classesOf(step.example)).find(({ author }) => author === 'package');
  }

  /** Such as the listeners of an AbortSignal or an emitter: whoever adds a callback there must also remove it. */
  #isInNodesList({ parent, link, name }: Place): boolean {
    const { example, kind } = parent!;
    if (link === 'internal') return kind === 'Promise';
    const isPrivate = link === 'property' && /^(_events$|<symbol [^#])/.test(name);
    return isPrivate && example !== NONE && this.#tree.code.classesOf(example).some(({ author }) => author === 'node');
  }

  #locateInPackage(place: Place, packaged: Place, from: number): Located & { file: string } {
    const variable = this.variableAbove(place, 'package');
    const declared =
      variable && variable.depth > packaged.depth && variable.depth >= from && this.#declarationOf(variable);
    return declared ? { ...declared, file: declared.file! } : locatedIn(this.#packageSiteOf(packaged)!);
  }

  /** A plain object that is full of a package's functions, as a Fastify instance is. */
  #isPackageMade({ example }: Place): boolean {
    const { heap, code } = this.#tree;
    const sites = example === NONE ? [] : [...heap.edges(example)].map((edge) => code.siteOf(heap.targets[edge]!));
    return sites.filter((site) => site?.author === 'package').length >= MANY_METHODS;
  }

  /** The user may have hung their data on another's object, the first of `steps`, as in `app.locals.cache`. */
  #usersProperty(steps: Place[]): Holder | undefined {
    const theirs = steps[0] && this.#packageSiteOf(steps[0])?.script.text;
    for (const { link, name: key, parent } of steps.slice(1).toReversed()) {
      if (link !== 'property') continue;
      const name = key.replace(/^<symbol (#.*)>$/, '$1');
      for (const script of this.#tree.code.scripts.mentioning(name)) {
        // The name alone may be a coincidence, unless the user's code adds to it and the package's never mentions it.
        const isSure = parent!.kind === 'globalThis' || (!theirs?.includes(`.${name}`) && fills(script, name));
        const writes = writesOf(script, name, isSure ? undefined : parent!.name);
        const own = writes.map((node) => locatedAt(script, node)).find(({ author }) => author === 'user');
        if (own) return { own };
      }
    }
    return undefined;
  }

  /** Where the user's code uses the package of `file`, or else one that leads to it. */
  #useOf(file: string, chain: Place[]): Located | undefined {
    const { scripts } = this.#tree.code;
    const onTheWay = chain.toReversed().flatMap((step) => this.#packageSiteOf(step)?.file ?? []);
    for (const name of new Set([file, ...onTheWay].map((each) => scripts.packageOf(each).name))) {
      for (const script of scripts.mentioning(name)) {
        const use = useOfPackage(script, name);
        if (use) return { ...locatedAt(script, use), variable: undefined };
      }
    }
    return undefined;
  }

  /** The function that most of the new objects lead to. */
  #mostCommon({ newNodes }: Place, find: (node: number) => Site | undefined): Site | undefined {
    const sites = newNodes.map(find).filter((site) => site !== undefined);
    const votes = (site: Site): number => sites.filter((other) => other === site).length;
    return sites.toSorted((a, b) => votes(b) - votes(a))[0];
  }

  #usersFunction(start: number): Site | undefined {
    return this.#nearestFunction(start, Infinity, ({ author }) => author === 'user');
  }

  #callbackAt(start: number): Site | undefined {
    return this.#nearestFunction(start, CALLBACK_STEPS, ({ author }) => author !== 'node');
  }

  /** Searches only through new objects, because an old one is shared and leads to unrelated code. */
  #nearestFunction(start: number, maxSteps: number, accept: (site: Site) => boolean): Site | undefined {
    const { heap, code } = this.#tree;
    const seen = new Map([[start, 0]]);
    for (const [node, steps] of seen) {
      const site = code.isScope(node) ? undefined : code.siteOf(node);
      if (site && accept(site)) return site;
      if (this.#survived[node] || isV8Internal(heap, node) || steps === maxSteps) continue;
      for (const edge of heap.edges(node)) {
        const target = heap.targets[edge]!;
        if (seen.size >= MAX_SEARCHED_NODES) break;
        if (heap.edgeType(edge) !== 'weak' && !seen.has(target)) seen.set(target, steps + 1);
      }
    }
    return undefined;
  }
}
