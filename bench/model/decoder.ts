import type { Head } from 'sepal/model';
import type { Rig } from './rig.js';

const MAX_TOKENS = 1024;

/** Each call of the result reads the prompt again, and gives the greedy tokens per second after the first. */
export async function decoder(rig: Rig, head: Head, prompt: string, count: number): Promise<() => Promise<number>> {
  const step = await rig.open(MAX_TOKENS);
  return async () => {
    await using sequence = await head.begin(prompt, { raw: true });
    const tokens = sequence.promptIds.length;
    let token = await sequence.next(await step(await sequence.embedPrompt(0, tokens), 0));
    const startMs = performance.now();
    for (let i = 0; i < count; i++) token = await sequence.next(await step(token.embedding, tokens + i));
    return (count * 1000) / (performance.now() - startMs);
  };
}
