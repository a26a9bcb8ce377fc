// Tiny models of the text decoders that libllama loads. write.js turns one into a file.
import { MAIN_MODELS } from './main-models.js';
import { OTHER_MODELS } from './other-models.js';

/**
 * Each is `{ name, architecture, blocks, vocabulary, keys, tensors, gains, shapes, main, quick }`. `blocks` leaves out those
 * that `nextn_predict_layers` adds. `main` marks the architectures that must split, and `quick` a small model of each.
 */
export const MODELS = [
  ...MAIN_MODELS.map((model) => ({ ...model, main: true })),
  ...OTHER_MODELS.map((model) => ({ ...model, main: false })),
];

export function modelNamed(name) {
  const model = MODELS.find((candidate) => candidate.name === name);
  if (!model) throw new Error(`No model is named ${name}`);
  return model;
}
