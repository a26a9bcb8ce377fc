import type { Command } from 'commander';
import type { Generation } from '../swarm/index.js';
import {
  addClientModelFlags,
  addJoinFlags,
  addNoDraftFlag,
  addSamplingFlags,
  type DraftFlags,
  type JoinFlags,
  type ModelFlags,
  type SamplingFlags,
  samplingOf,
  TOKEN_MODEL_HELP,
  wantsDrafts,
} from './flags.js';
import { isAddress, readJoin } from './join-values.js';
import { addSwarmFlag } from './kept.js';
import { openClient } from './model.js';
import { printable } from './printable.js';
import { untilStopped } from './terminal.js';

interface GenerateFlags extends JoinFlags, ModelFlags, SamplingFlags, DraftFlags {
  pushes: boolean;
  json?: boolean;
}

export function addGenerate(program: Command): void {
  const command = program
    .command('generate')
    .description("stream a swarm's answer to a prompt")
    .usage('[options] [model] <prompt>')
    .argument('[model]', TOKEN_MODEL_HELP)
    .argument('[prompt]', 'what to ask')
    .option('--json', 'print { text, tokenIds, pushesUsed, ... } at the end, in place of the stream')
    .option('--no-pushes', 'carry every step between nodes through this client');
  addJoinFlags(addClientModelFlags(addSamplingFlags(addNoDraftFlag(addSwarmFlag(command)), 256)), 'warn').action(
    async (first: string | undefined, second: string | undefined, flags: GenerateFlags) => {
      const [model, prompt] = second === undefined ? [undefined, first] : [first, second];
      if (prompt === undefined || (model === undefined && (flags.lan || flags.join?.every(isAddress)))) {
        await readJoin(flags.join); // A cut token may have swallowed the prompt, and is then the fault to name.
        return command.error("error: missing required argument 'prompt'");
      }
      await untilStopped((signal) => generate(model, prompt, flags, signal));
    },
  );
}

/** Ends the line also when the answer breaks, so that the error has one of its own. */
export async function printAnswer(generation: Generation, onPiece?: () => void): Promise<void> {
  let unread = false; // As after `| head`.
  process.stdout.once('error', () => (unread = true));
  try {
    for await (const piece of generation) {
      if (unread) break;
      process.stdout.write(process.stdout.isTTY ? printable(piece) : piece);
      onPiece?.();
    }
  } finally {
    if (generation.result.text) process.stdout.write('\n');
  }
}

async function generate(
  model: string | undefined,
  prompt: string,
  flags: GenerateFlags,
  signal: AbortSignal,
): Promise<void> {
  const { SwarmClient } = await import('../swarm/index.js');
  const client = await SwarmClient.connect((await openClient(model, flags, signal)).options);
  try {
    const options = { ...samplingOf(flags), pushes: flags.pushes, drafts: wantsDrafts(flags), signal };
    const generation = client.generate(prompt, options);
    if (flags.json) console.log(JSON.stringify(await generation.complete()));
    else await printAnswer(generation);
  } finally {
    await client.close();
  }
}
