import { SepalError } from '../../errors.js';
import type { DeviceChoice } from '../options.js';
import { cpuOnly, type Device, findGpus, type NoGpu } from './devices.js';
import { ggml, Type, withContext } from './ggml.js';
import type { Pointer } from './library.js';

/** More than one tile each way, and a last tile that is not full. */
const [ROWS, COLUMNS, TOKENS] = [128, 64, 66];

const integers = (rows: number, period: number): Float32Array =>
  Float32Array.from({ length: rows * COLUMNS }, (_, i) => (i % period) - 2);

/** Zeros if the device cannot be used at all. */
function multiply(gpu: Pointer<'device'>, matrix: Float32Array, x: Float32Array): Float32Array {
  const product = new Float32Array(ROWS * TOKENS);
  withContext(3, (context) => {
    const [a, b] = [ROWS, TOKENS].map((rows) => ggml.new_tensor_3d(context, Type.F32, COLUMNS, rows, 1));
    const [graph, output] = [ggml.new_graph(context), ggml.mul_mat(context, a!, b!)];
    ggml.build_forward_expand(graph, output);
    const backend = ggml.backend_dev_init(gpu, null);
    const buffer = ggml.backend_alloc_ctx_tensors_from_buft(context, ggml.backend_dev_buffer_type(gpu));
    if (backend && buffer) {
      ggml.backend_tensor_set(a!, matrix, 0, matrix.byteLength);
      ggml.backend_tensor_set(b!, x, 0, x.byteLength);
      ggml.backend_graph_compute(backend, graph);
      ggml.backend_tensor_get(output, product, 0, product.byteLength);
    }
    if (buffer) ggml.backend_buffer_free(buffer);
    if (backend) ggml.backend_free(backend);
  });
  return product;
}

/** Some drivers get a product wrong without a sign. Small integers are exact in any precision that a GPU uses. */
function multipliesRight(gpu: Pointer<'device'>): boolean {
  const [matrix, x] = [integers(ROWS, 7), integers(TOKENS, 5)];
  return multiply(gpu, matrix, x).every((value, i) => {
    const [row, token] = [i % ROWS, Math.floor(i / ROWS)];
    let sum = 0;
    for (let k = 0; k < COLUMNS; k++) sum += matrix[row * COLUMNS + k]! * x[token * COLUMNS + k]!;
    return Math.abs(value - sum) < 0.5;
  });
}

async function findSoundGpus(): Promise<Device | NoGpu> {
  const found = await findGpus();
  if ('why' in found || found.gpus.every(multipliesRight)) return found;
  const advice = 'Update its driver or, on Vulkan, set GGML_VK_DISABLE_COOPMAT=1';
  return { why: `${found.info.description} got a test product wrong. ${advice}`, isInstalled: true };
}

let search: Promise<Device | NoGpu> | undefined;

export async function openDevice(choice: DeviceChoice = 'auto'): Promise<Device> {
  if (choice === 'cpu') return cpuOnly();
  const found = await (search ??= findSoundGpus());
  if (!('why' in found)) return found;
  if (choice === 'gpu') throw new SepalError('ENGINE_UNAVAILABLE', `There is no GPU to use: ${found.why}`);
  return cpuOnly(found.isInstalled ? found.why : undefined);
}
