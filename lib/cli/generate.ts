import type { Command } from 'commander';
import type { Generation } from '../swarm/index.js';
import {
  addClientModelFlags,
  addJoinFlags,
  addNoDraftFlag,
  addSamplingFlags,
  type DraftFlags,
  type JoinFlags,
  networkOf,
  MODEL_HELP,
  type ModelFlags,
  requireSwarm,
  type SamplingFlags,
  samplingOf,
  wantsDrafts,
} from './flags.js';
import { openModel } from './model.js';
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
    .argument('<model>', MODEL_HELP)
    .argument('<prompt>')
    .option('--json', 'print { text, tokenIds, pushesUsed, ... } at the end, in place of the stream')
    .option('--no-pushes', 'carry every step between nodes through this client');
  addJoinFlags(addClientModelFlags(addSamplingFlags(addNoDraftFlag(command), 256)), 'warn').action(
    async (model: string, prompt: string, flags: GenerateFlags) => {
      requireSwarm(command, flags);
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

async function generate(name: string, prompt: string, flags: GenerateFlags, signal: AbortSignal): Promise<void> {
  const { SwarmClient } = await import('../swarm/index.js');
  const client = await SwarmClient.connect({ ...(await openModel(name, flags, signal)), ...networkOf(flags) });
  try {
    const options = { ...samplingOf(flags), pushes: flags.pushes, drafts: wantsDrafts(flags), signal };
    const generation = client.generate(prompt, options);
    if (flags.json) console.log(JSON.stringify(await generation.complete()));
    else await printAnswer(generation);
  } finally {
    await client.close();
  }
}
