// Which of the swarms that a machine has kept a command means. No I/O.
import { SepalError, show } from '../../errors.js';
import type { KeptMember } from './state.js';

const swarmsOf = (members: readonly KeptMember[]): string[] => [...new Set(members.map(({ swarm }) => swarm))];

function describe(members: readonly KeptMember[]): string {
  const line = (name: string): string => {
    const own = members.filter(({ swarm }) => swarm === name);
    const model = own.find((member) => member.model)?.model?.name ?? 'no model yet';
    return `\n  --swarm ${name}  ${model}${own.some(({ isRunning }) => isRunning) ? ', running' : ''}`;
  };
  return swarmsOf(members).map(line).join('');
}

/**
 * The members of the swarm that is called `name` or runs that model, or else of the only one. It never guesses among
 * several, since the wrong token would let somebody into the wrong swarm.
 */
export function chooseSwarm(members: readonly KeptMember[], name: string | undefined, ifNone: string): KeptMember[] {
  if (members.length === 0) throw new SepalError('INVALID_ARGUMENT', ifNone);
  const named = members.filter(({ swarm, model }) => name === undefined || name === swarm || name === model?.name);
  const [swarm, another] = swarmsOf(named);
  if (swarm && !another) return members.filter((member) => member.swarm === swarm);
  const problem = swarm ? 'This machine is in several swarms' : `This machine is in no swarm ${show(name)}`;
  throw new SepalError('INVALID_ARGUMENT', `${problem}. Name one:${describe(swarm ? named : members)}`);
}

/** The member that the same `--share` made before. A swarm that was joined without that flag is never taken. */
export function sharedBefore(
  members: readonly KeptMember[],
  role: KeptMember['role'],
  model?: { readonly name: string; readonly path: string },
  name?: string,
): KeptMember | undefined {
  const fits = members
    .filter((member) => member.shared && member.role === role)
    .filter((member) => !model || (member.copy ? member.copy === model.path : member.model?.name === model.name));
  if (fits.length === 0 && name === undefined) return undefined;
  return chooseSwarm(fits, name, `This command has not shared a swarm ${show(name)}. Leave out --swarm`)[0];
}
