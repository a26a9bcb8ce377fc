import { readFile } from 'node:fs/promises';
import { InferenceSession, Tensor } from 'onnxruntime-web';

let model: InferenceSession;

export async function setup(modelPath: string): Promise<void> {
  model = await InferenceSession.create(await readFile(modelPath));
}

/** Embeds a batch of texts, given as token ids. They may come from any requests, on any handlers. */
export default async function predict(texts: number[][]): Promise<number[][]> {
  const longest = Math.max(...texts.map((ids) => ids.length));
  const padded = (valueOf: (id: number) => number): Tensor => {
    const values = new BigInt64Array(texts.length * longest);
    texts.forEach((ids, row) => ids.forEach((id, at) => (values[row * longest + at] = BigInt(valueOf(id)))));
    return new Tensor('int64', values, [texts.length, longest]);
  };
  const inputs = { input_ids: padded((id) => id), attention_mask: padded(() => 1), token_type_ids: padded(() => 0) };
  const { data, dims } = (await model.run(inputs)).last_hidden_state!;
  const width = dims[2]!;

  // A text's embedding is the mean of its tokens' states, scaled to length 1.
  return texts.map((ids, row) => {
    const sum = Array.from({ length: width }, (_, column) =>
      ids.reduce((total, _id, at) => total + (data[(row * longest + at) * width + column] as number), 0),
    );
    const length = Math.hypot(...sum);
    return sum.map((value) => value / length);
  });
}
