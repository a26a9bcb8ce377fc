import type { Command } from 'commander';

export function addKeygen(program: Command): void {
  program
    .command('keygen')
    .description('make a swarm key as a file, to use in place of --share and its tokens')
    .argument('[file]', 'where to write it', 'swarm.key')
    .action(async (file: string) => {
      const { writeSwarmKey } = await import('../swarm/net/keys.js');
      await writeSwarmKey(file);
      console.log(`Wrote ${file}. Copy it to each machine, and give it to every command as --swarm-key.`);
    });
}
