// Where the user's code touches what no variable of theirs holds: a property of another's object, or a package.
import { isAddedTo, scopeDeclaredBy } from './declarations.js';
import type { Script } from './scripts.js';
import { around, isFunction, nameOf, type Syntax } from './syntax.js';

/** The expression that this name ends, if it is the name of a property: `a.b` for its `b`. */
function accessOf(name: Syntax): (Syntax & { type: 'MemberExpression' }) | undefined {
  const parent = name.parent!;
  const isKey = parent.type === 'MemberExpression' && parent.property === name;
  return isKey && (!parent.computed || name.type === 'Literal') ? parent : undefined;
}

/**
 * Where a script sets a property or adds to it, in the order of the text. With `owner`, only where it is reached
 * through that name, as in `app.locals.cache` for `locals`.
 */
export function writesOf({ tree }: Script, property: string, owner?: string): Syntax[] {
  return tree.filter((name) => {
    const access = nameOf(name) === property && accessOf(name);
    if (!access || !isAddedTo(access)) return false;
    const { object, parent } = access;
    // tsc sets every export to `void 0` before it gives them their values.
    let value: Syntax = parent!;
    while (value.type === 'AssignmentExpression') value = value.right;
    if (value.type === 'UnaryExpression' && value.operator === 'void') return false;
    return owner === undefined || nameOf(object.type === 'MemberExpression' ? object.property : object) === owner;
  });
}

/** Whether a script adds entries to a property of this name, and does not only set it. */
export const fills = (script: Script, property: string): boolean =>
  writesOf(script, property).some((name) => name.parent!.parent!.type === 'MemberExpression');

/** Where an object literal has this key. */
export const keysOf = ({ tree }: Script, property: string): Syntax[] =>
  tree.filter((name) => nameOf(name) === property && name.parent!.type === 'Property' && name.parent!.key === name);

/** Compilers wrap it in helpers such as `__toESM(require(…))`. */
function callsRequire(node: Syntax | null | undefined): boolean {
  if (node?.type === 'MemberExpression') return callsRequire(node.object);
  if (node?.type !== 'CallExpression') return false;
  const callee = nameOf(node.callee) ?? '';
  return callee.endsWith('require') || (callee.startsWith('_') && callsRequire(node.arguments[0]));
}

/** Whether this declared name is given what a `require` returns, or a part of it. */
export function isRequired(name: Syntax): boolean {
  const declarator = around(name, ({ type }) => !/Pattern|Property/.test(type));
  return declarator?.type === 'VariableDeclarator' && callsRequire(declarator.init);
}

/** The first use of a package within a function, which may run for every request. Failing that, its import. */
export function useOfPackage({ tree }: Script, name: string): Syntax | undefined {
  const imported = tree.find(
    (node) =>
      node.type === 'Literal' &&
      `${nameOf(node)}/`.startsWith(`${name}/`) &&
      (node.parent!.type.startsWith('Import') || callsRequire(node.parent)),
  );
  const statement = imported && around(imported, ({ type }) => /^(ImportDeclaration|VariableDeclarator)$/.test(type));
  if (!statement) return imported;
  const names = tree.filter(({ type }) => type === 'Identifier');
  const bound = names.filter(
    (node) => node.start >= statement.start && node.end <= statement.end && scopeDeclaredBy(node),
  );
  const isUse = (node: Syntax): boolean =>
    node.start > statement.end && !accessOf(node) && bound.some((local) => nameOf(local) === nameOf(node));
  return names.find((node) => isUse(node) && around(node, isFunction) !== around(statement, isFunction)) ?? imported;
}
