// V8 records where each function begins, and nothing about variables. These find them in a script's syntax tree.
import type { Script } from './scripts.js';
import type { Position } from './source-map.js';
import { around, isBefore, isFunction, nameOf, startOf, type Syntax } from './syntax.js';

const isBlock = ({ type }: Syntax): boolean =>
  /^(Program|(Block|For|ForIn|ForOf|Switch)Statement|StaticBlock)$/.test(type);

/** The function or block in which this name is declared. Undefined if it is only used here. */
export function scopeDeclaredBy(name: Syntax): Syntax | undefined {
  const parent = name.parent!;
  switch (parent.type) {
    case 'VariableDeclarator': {
      if (parent.id !== name) return undefined;
      const isVar = parent.parent!.type === 'VariableDeclaration' && parent.parent!.kind === 'var';
      return around(parent, isVar ? (outer) => isFunction(outer) || !outer.parent : isBlock);
    }
    case 'Property':
      return parent.value === name && parent.parent!.type === 'ObjectPattern'
        ? scopeDeclaredBy(parent.parent!)
        : undefined;
    case 'AssignmentPattern':
      return parent.left === name ? scopeDeclaredBy(parent) : undefined;
    case 'ArrayPattern':
    case 'ObjectPattern':
    case 'RestElement':
      return scopeDeclaredBy(parent);
    case 'CatchClause':
      return parent;
    case 'ImportSpecifier':
    case 'ImportDefaultSpecifier':
    case 'ImportNamespaceSpecifier':
      return parent.local === name ? around(parent, isBlock) : undefined;
    case 'ClassDeclaration':
    case 'FunctionDeclaration':
      if (parent.id === name) return around(parent, isBlock);
  }
  return isFunction(parent) && (parent.params as Syntax[]).includes(name) ? parent : undefined;
}

/** A function's position is before its body, so it does not count as inside itself. */
function contains(scope: Syntax, position: Position): boolean {
  const { start, end } = (isFunction(scope) ? scope.body : scope).loc!;
  return !scope.parent || (!isBefore(position, start) && isBefore(position, end));
}

/** The declarations of `name` that are around the function at `position`, outermost first. */
export function declarationsOf({ tree }: Script, name: string, position: Position): Syntax[] {
  const found = tree.flatMap((node) => {
    const scope = node.type === 'Identifier' && node.name === name && scopeDeclaredBy(node);
    return scope && contains(scope, position) ? [{ node, from: scope.parent ? scope.start : -1 }] : [];
  });
  return found.sort((a, b) => a.from - b.from).map(({ node }) => node);
}

function makes(value: Syntax | null | undefined, kind: string): boolean {
  switch (value?.type) {
    case 'ArrayExpression':
      return kind === 'Array';
    case 'ObjectExpression':
      return kind === 'Object';
    case 'Literal':
    case 'TemplateLiteral':
      return kind === 'string' && (value.type !== 'Literal' || typeof value.value === 'string');
    case 'NewExpression':
    case 'CallExpression':
      return makes(value.callee, kind);
    case 'MemberExpression':
      return nameOf(value.property) === kind || makes(value.object, kind);
    default:
      return nameOf(value) === kind;
  }
}

/** Whether this expression is added to, as in `it.push(…)`, `it[key] = …` or `it += …`. */
export function isAddedTo(it: Syntax): boolean {
  const isAssigned = (node: Syntax): boolean =>
    node.parent!.type === 'AssignmentExpression' && node.parent!.left === node;
  const parent = it.parent!;
  if (parent.type !== 'MemberExpression' || parent.object !== it) return isAssigned(it);
  if (parent.computed) return isAssigned(parent);
  return /^(push|unshift|set|add)$/.test(nameOf(parent.property)!) && parent.parent!.type === 'CallExpression';
}

/** Which of these variables, around the function at `position`, holds an object of this kind. */
export function guessVariable(script: Script, names: string[], position: Position, kind: string): Syntax | undefined {
  const declared = names.flatMap((name) => declarationsOf(script, name, position).at(-1) ?? []);
  const fitting = declared.filter(({ parent }) => parent!.type === 'VariableDeclarator' && makes(parent!.init, kind));
  if (fitting.length === 1) return fitting[0];
  const added = (fitting.length > 0 ? fitting : declared).filter((variable) =>
    script.tree.some((node) => node.type === 'Identifier' && node.name === nameOf(variable) && isAddedTo(node)),
  );
  return added.length === 1 ? added[0] : undefined;
}

/**
 * Which local of the function at `position` holds an object of this kind. A snapshot has only the object's `rank` among
 * the `total` of its kind in the call's registers, which V8 gives out in the order of declaration.
 */
export function guessLocal(
  { tree }: Script,
  position: Position,
  { kind, rank, total }: { kind: string; rank: number; total: number },
): Syntax | undefined {
  const owner = tree.findLast((node) => isFunction(node) && !isBefore(position, startOf(node)));
  const names = tree.filter((node) => node.type === 'Identifier' && owner && around(node, isFunction) === owner);
  const declared = names.filter(
    (name) => name.parent!.type === 'VariableDeclarator' && name.parent!.id === name && makes(name.parent!.init, kind),
  );
  if (declared.length === total) return declared[rank];
  const added = declared.filter((local) => names.some((name) => nameOf(name) === nameOf(local) && isAddedTo(name)));
  return added.length === 1 ? added[0] : undefined;
}
