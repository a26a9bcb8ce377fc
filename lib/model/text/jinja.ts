// @huggingface/jinja compares, trims and prints values as JavaScript does. Models were trained on what Python's Jinja
// renders, so this interpreter takes over the expressions where the two differ.
import * as library from '@huggingface/jinja';
import type { JsonObject } from '../checkpoint/files.js';
import { equal, GLOBALS, str, strip, type Value } from './python.js';

/** What is used of the library, whose own declarations do not resolve under Node's module rules. */
interface Node {
  readonly type: string;
  readonly [field: string]: unknown;
}
interface Scope {
  set(name: string, value: unknown): Value;
}
const { Environment, Interpreter, Template } = library as unknown as {
  Environment: new () => Scope;
  Interpreter: new () => { evaluate(node: Node | undefined, scope: Scope): Value };
  Template: new (source: string) => { parsed: Node };
};

/** The library exports its classes of values only through a scope. */
const valueOf = (plain: unknown): Value => new Environment().set('value', plain);
/** Hands the library an operand that has been evaluated already. */
const known = (value: Value): Node => ({ type: 'Known', value });
const isMissing = ({ type }: Value): boolean => type === 'UndefinedValue' || type === 'NullValue';
const nameOf = (node: unknown): unknown => ((node as Node).callee as Node | undefined)?.value ?? (node as Node).value;

const STRIPS: Readonly<Record<string, 'both' | 'start' | 'end'>> = { strip: 'both', lstrip: 'start', rstrip: 'end' };
/** To a loop and to these filters, a missing value is an empty one. */
const EMPTY: Readonly<JsonObject> = { length: [], list: [], join: [], selectattr: [], map: [], items: {} };

class PythonInterpreter extends Interpreter {
  override evaluate(node: Node | undefined, scope: Scope): Value {
    switch (node?.type) {
      case 'Known':
        return node.value as Value;
      case 'Printed':
        return valueOf(str(this.evaluate(node.operand as Node, scope)));
      case 'Iterated': {
        const value = this.evaluate(node.operand as Node, scope);
        return isMissing(value) ? valueOf([]) : value;
      }
      case 'BinaryExpression':
        return this.#binary(node, scope);
      case 'FilterExpression':
        return this.#filter(node, scope);
      case 'CallExpression':
        return this.#call(node, scope);
      case 'MemberExpression':
        return this.#member(node, scope);
      case 'TestExpression':
        return this.#test(node, scope);
      default:
        return super.evaluate(node, scope);
    }
  }

  #binary(node: Node, scope: Scope): Value {
    const operator = nameOf(node.operator);
    if (operator === 'and' || operator === 'or') return super.evaluate(node, scope);
    const left = this.evaluate(node.left as Node, scope);
    const right = this.evaluate(node.right as Node, scope);
    if (operator === '==' || operator === '!=') return valueOf(equal(left, right) === (operator === '=='));
    if (operator === '~') return valueOf(str(left) + str(right));
    if ((operator === 'in' || operator === 'not in') && Array.isArray(right.value)) {
      return valueOf(right.value.some((item: Value) => equal(left, item)) === (operator === 'in'));
    }
    return super.evaluate({ ...node, left: known(left), right: known(right) }, scope);
  }

  #filter(node: Node, scope: Scope): Value {
    const name = nameOf(node.filter) as string;
    const operand = this.evaluate(node.operand as Node, scope);
    if (name === 'string') return valueOf(str(operand));
    if (name === 'trim') return valueOf(strip(str(operand), 'both', this.#firstArgument(node.filter as Node, scope)));
    const given = isMissing(operand) && Object.hasOwn(EMPTY, name) ? valueOf(EMPTY[name]) : operand;
    return super.evaluate({ ...node, operand: known(given) }, scope);
  }

  #call(node: Node, scope: Scope): Value {
    const callee = node.callee as Node;
    const method = callee.type === 'MemberExpression' ? (nameOf(callee.property) as string) : '';
    if (!Object.hasOwn(STRIPS, method)) return super.evaluate(node, scope);
    const { value } = this.evaluate(callee.object as Node, scope);
    if (typeof value !== 'string') throw new Error(`Only a string has ${method}()`);
    return valueOf(strip(value, STRIPS[method]!, this.#firstArgument(node, scope)));
  }

  #member(node: Node, scope: Scope): Value {
    if (!node.computed || (node.property as Node).type === 'SliceExpression') return super.evaluate(node, scope);
    const object = this.evaluate(node.object as Node, scope);
    const key = this.evaluate(node.property as Node, scope);
    const isIndex = key.type === 'IntegerValue' && (Array.isArray(object.value) || typeof object.value === 'string');
    if (!isIndex && key.type !== 'StringValue') return valueOf(undefined);
    return super.evaluate({ ...node, object: known(object), property: known(key) }, scope);
  }

  #test(node: Node, scope: Scope): Value {
    if (nameOf(node.test) !== 'iterable') return super.evaluate(node, scope);
    const { type } = this.evaluate(node.operand as Node, scope);
    return valueOf(/^(String|Array|Tuple|Object|Undefined)Value$/.test(type) !== Boolean(node.negate));
  }

  #firstArgument(call: Node, scope: Scope): string | undefined {
    return (this.evaluate((call.args as Node[] | undefined)?.[0], scope).value as string | null) ?? undefined;
  }
}

/** Marks the expressions that are printed or looped over, which the library does not tell from others. */
function mark(node: Node): Node {
  if (/^(Identifier|Ternary|\w+Expression|(?!String)\w+Literal)$/.test(node.type))
    return { type: 'Printed', operand: node };
  const fields = node as Record<string, unknown>;
  for (const block of ['body', 'alternate', 'defaultBlock']) fields[block] &&= (node[block] as Node[]).map(mark);
  if (node.type === 'For') {
    const iterable = node.iterable as Node;
    const [holder, field] =
      iterable.type === 'SelectExpression' ? [iterable as Record<string, unknown>, 'lhs'] : [fields, 'iterable'];
    holder[field] = { type: 'Iterated', operand: holder[field] };
  }
  return node;
}

export function compileJinja(source: string): (variables: JsonObject) => string {
  const program = mark(new Template(source).parsed);
  return (variables) => {
    const scope = new Environment();
    for (const [name, value] of Object.entries({ ...GLOBALS, ...variables })) scope.set(name, value);
    return new PythonInterpreter().evaluate(program, scope).value as string;
  };
}
