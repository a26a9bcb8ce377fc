// Every flag can come from a variable: --max-memory from SEPAL_MAX_MEMORY. commander's own `env()` would take "0" for
// true, an empty value for a value, and only one value for a flag that can be repeated.
import { type Command, InvalidArgumentError, type Option } from 'commander';
import { separatorOf } from './shared-flags.js';

export const VARIABLES_HELP = `
Every flag can come from a variable, such as SEPAL_LOG_LEVEL for --log-level. A flag wins over its variable.`;

/** Kubernetes sets NAME_PORT like this for each service, so one called sepal or sepal-metrics gives such a variable. */
const SERVICE_LINK = /^SEPAL_(\w+_)?PORT=(tcp|udp|sctp):\/\//;

const variableOf = (option: Option): string => `SEPAL_${option.name().toUpperCase().replaceAll('-', '_')}`;

const conflicts = (a: Option, b: Option): boolean =>
  a.attributeName() === b.attributeName() ||
  [a, b].some((one) =>
    (one as Option & { conflictsWith: string[] }).conflictsWith.includes((one === a ? b : a).attributeName()),
  );

/** Undefined for a switch that is off, and for a list with nothing in it. */
function parse(option: Option, text: string): unknown {
  if (!option.required) {
    if (/^(1|true|yes|on)$/i.test(text)) return !option.negate;
    if (/^(0|false|no|off)$/i.test(text)) return undefined;
    throw new InvalidArgumentError('Give 1 or true, or else 0 or false.');
  }
  if (!option.parseArg) return text;
  const separator = separatorOf(option.parseArg);
  const values = (separator ? text.split(separator) : [text]).map((value) => value.trim()).filter(Boolean);
  return values.reduce<unknown>((before, value) => option.parseArg!(value, before), undefined);
}

/** Sets the flags of `command` that its arguments left out. Returns the names of the variables that it used. */
export function applyVariables(command: Command, env: NodeJS.ProcessEnv): string[] {
  const given = command.options.filter((option) => command.getOptionValueSource(option.attributeName()) === 'cli');
  const used: Option[] = [];
  for (const option of command.options) {
    const name = variableOf(option);
    const text = env[name]?.trim();
    if (!text || SERVICE_LINK.test(`${name}=${text}`) || given.some((flag) => conflicts(flag, option))) continue;
    let value: unknown;
    try {
      value = parse(option, text);
    } catch (error) {
      if (!(error instanceof InvalidArgumentError)) throw error;
      // Without its value, which may be a secret.
      command.error(`error: ${name} is invalid. ${error.message}`);
    }
    if (value === undefined) continue;
    const rival = used.find((other) => conflicts(other, option));
    if (rival) command.error(`error: ${name} cannot be used with ${variableOf(rival)}`);
    command.setOptionValueWithSource(option.attributeName(), value, 'env');
    used.push(option);
  }
  return used.map(variableOf);
}
