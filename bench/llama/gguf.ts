import { appendFile } from 'node:fs/promises';
import type { Checkpoint } from 'sepal/model';
import { convertedModel } from '../../lib/model/checkpoint/convert.js';
import { locateBlocks, locateHead } from '../../lib/model/checkpoint/tensors.js';
import { base } from '../../lib/model/engine/ggml.js';
import { withHeader } from '../../lib/model/engine/header.js';
import { TensorReader } from '../../lib/model/engine/read.js';
import { wholeModel } from '../../lib/model/gguf/slice.js';
import { fetchSpans } from '../../lib/model/hub/spans.js';

const ALIGNMENT = 32;

const writeHeader = base.func('gguf_write_to_file', 'bool', ['void *', 'str', 'bool']);

/** Writes the weights that Sepal runs in q8_0 as a GGUF. It has no tokenizer, which `llama-bench` does not use. */
export async function writeGguf(checkpoint: Checkpoint, path: string): Promise<void> {
  const { config } = checkpoint;
  if (config.format === 'gguf' || config.ropeScaling)
    throw new Error(`${checkpoint.name} is not a plain safetensors model`);
  const found = new Map([
    ...(await locateHead(checkpoint, {})),
    ...(await locateBlocks(checkpoint, 0, config.blocks, {})),
  ]);
  const model = wholeModel(convertedModel(config, 'q8_0'), config);
  if (!withHeader(model, (header) => writeHeader(header, path, true))) throw new Error(`Cannot write ${path}`);
  const reader = new TensorReader(undefined);
  for (const tensor of model.tensors) {
    const stored = found.get(tensor.name)!;
    const [place] = await fetchSpans(checkpoint, [stored]);
    for await (const chunk of reader.convert({ ...tensor, stored }, place!)) await appendFile(path, chunk);
    await appendFile(path, Buffer.alloc((ALIGNMENT - (tensor.bytes % ALIGNMENT)) % ALIGNMENT));
  }
}
