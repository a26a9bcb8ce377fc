import { SepalError } from '../../errors.js';
import type { DeviceChoice } from '../options.js';
import { cpuOnly, type Device, findGpu } from './devices.js';
import { Engine } from './engine.js';
import { ggml } from './ggml.js';
import { Runner } from './runner.js';

/** More than one tile each way, and a last tile that is not full. */
const [ROWS, COLUMNS, TOKENS] = [128, 64, 66];
const TENSORS = 4;

/** Some drivers get a product wrong without a sign. Small integers are exact in any precision that a GPU uses. */
function multipliesRight(device: Device): boolean {
  const integers = (rows: number, period: number): Float32Array =>
    Float32Array.from({ length: rows * COLUMNS }, (_, i) => (i % period) - 2);
  const [matrix, x, product] = [integers(ROWS, 7), integers(TOKENS, 5), new Float32Array(ROWS * TOKENS)];
  const engine = new Engine(device, { threads: 1, tensors: TENSORS, buffers: 0 });
  try {
    const runner = new Runner(engine.handles);
    const output = ggml.mul_mat(runner.context, runner.input('f32', matrix, ROWS), runner.input('f32', x, TOKENS));
    runner.build(output, TENSORS);
    runner.compute();
    runner.read(output, 0, product);
  } finally {
    engine.free();
  }
  return product.every((value, i) => {
    const [row, token] = [i % ROWS, Math.floor(i / ROWS)];
    let sum = 0;
    for (let k = 0; k < COLUMNS; k++) sum += matrix[row * COLUMNS + k]! * x[token * COLUMNS + k]!;
    return Math.abs(value - sum) < 0.5;
  });
}

async function findSoundGpu(): Promise<Device | string> {
  const gpu = await findGpu();
  if (typeof gpu === 'string' || multipliesRight(gpu)) return gpu;
  return `${gpu.info.description} got a test product wrong. Update its driver or, on Vulkan, set GGML_VK_DISABLE_COOPMAT=1`;
}

let search: Promise<Device | string> | undefined;

export async function openDevice(choice: DeviceChoice = 'auto'): Promise<Device> {
  if (choice === 'cpu') return cpuOnly();
  const gpu = await (search ??= findSoundGpu());
  if (typeof gpu !== 'string') return gpu;
  if (choice === 'gpu') throw new SepalError('ENGINE_UNAVAILABLE', `There is no GPU to use: ${gpu}`);
  return cpuOnly();
}
