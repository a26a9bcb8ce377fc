// A guess at how fast a device will run any model, for a node that has yet to load one.
import { physicalCores } from '../machine.js';
import type { Threads } from '../options.js';
import { cpu, cpuDevice, type Device } from './devices.js';
import { ggml, Type, withContext } from './ggml.js';

/** 64 MB in f16, which is more than most processors' caches hold. */
const [ROWS, COLUMNS] = [8192, 4096];
/** The first run warms up, and the best of the rest is the least disturbed by other programs. */
const [MIN_RUNS, MAX_RUNS] = [4, 12];
const ENOUGH_MS = 100;

/**
 * The bytes of weights that it multiplies by one vector in a second, which is most of a token's work. GPUs take turns
 * at a model, so one stands for all. Undefined if the device has no room for the test.
 */
export function measureSpeed({ gpus: [gpu] }: Device, threads: Threads): number | undefined {
  // `auto` gives up cores that other programs use, since ggml's threads would spin while they wait for those.
  const counts = threads === 'auto' ? [physicalCores(), Math.ceil(physicalCores() / 2), 1] : [threads];
  const device = gpu ?? cpuDevice;
  return withContext(3, (context) => {
    const matrix = ggml.new_tensor_3d(context, Type.F16, COLUMNS, ROWS, 1);
    const graph = ggml.new_graph(context);
    const vector = ggml.new_tensor_3d(context, Type.F32, COLUMNS, 1, 1);
    ggml.build_forward_expand(graph, ggml.mul_mat(context, matrix, vector));
    const backend = ggml.backend_dev_init(device, null);
    const buffer = ggml.backend_alloc_ctx_tensors_from_buft(context, ggml.backend_dev_buffer_type(device));
    let bestMs = Infinity;
    if (backend && buffer) {
      // Pages that were never written are all one page, which stays in the cache.
      ggml.backend_buffer_clear(buffer, 0);
      const lastAtMs = performance.now() + ENOUGH_MS;
      for (let run = 0; run < MIN_RUNS || (run < MAX_RUNS && performance.now() < lastAtMs); run++) {
        if (!gpu) cpu.setThreads(backend, counts[run % counts.length]!);
        const startMs = performance.now();
        if (ggml.backend_graph_compute(backend, graph) !== 0) break;
        bestMs = Math.min(bestMs, performance.now() - startMs);
      }
    }
    if (buffer) ggml.backend_buffer_free(buffer);
    if (backend) ggml.backend_free(backend);
    return (1000 * ggml.nbytes(matrix)) / bestMs || undefined;
  });
}
