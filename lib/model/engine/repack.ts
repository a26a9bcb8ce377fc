// The CPU multiplies some quantised matrices faster in an interleaved layout. libllama chooses it only for a model
// that it reads from a file itself, so here it is asked for by name.
import { isLoaded, type Tensor } from '../gguf/types.js';
import { cpu, cpuDevice } from './devices.js';
import { type BufferType, Field, ggml, Type, withContext } from './ggml.js';
import { koffi } from './library.js';

/** Every architecture uses these only as the left side of a product. No other operation could read them. */
const MATRIX =
  /^(output|blk\.\d+\.(attn_(q|k|v|qkv|gate|output|q_a|q_b|kv_a_mqa)|ffn_(gate|up|down|gate_up)(_exps|_shexp)?|ssm_(in|out)))\.weight$/;

function layouts(): BufferType[] {
  const list = cpu.extraBufferTypes(cpuDevice);
  const found: BufferType[] = [];
  for (let each; (each = koffi.decode(list, 8 * found.length, 'void *') as BufferType | null);) found.push(each);
  return found;
}

/** Filling a matrix that the layout has no kernel for crashes. */
function hasKernel(layout: BufferType, { name, type, shape: [columns = 1, rows = 1, experts = 1] }: Tensor): boolean {
  return withContext(4, (context) => {
    const matrix = ggml.new_tensor_3d(context, type, columns, rows, experts);
    const product = name.includes('_exps')
      ? ggml.mul_mat_id(
          context,
          matrix,
          ggml.new_tensor_3d(context, Type.F32, columns, 1, 512),
          ggml.new_tensor_3d(context, Type.I32, 1, 512, 1),
        )
      : ggml.mul_mat(context, matrix, ggml.new_tensor_3d(context, Type.F32, columns, 512, experts));
    const empty = ggml.backend_buft_alloc_buffer(layout, 0)!;
    koffi.encode(matrix, Field.BUFFER, 'void *', empty);
    const isSupported = ggml.backend_dev_supports_op(cpuDevice, product);
    ggml.backend_buffer_free(empty);
    return isSupported;
  });
}

/** Gives `work` a list for `tensor_buft_overrides`, which lives until it returns. */
export function withRepacking<Result>(tensors: readonly Tensor[], work: (overrides: BigUint64Array) => Result): Result {
  const candidates = layouts();
  // libllama compiles every pattern again for each tensor, so one pattern serves all blocks.
  const groups = new Map<string, { layout: BufferType; names: string[] }>();
  for (const tensor of tensors.filter((each) => isLoaded(each) && MATRIX.test(each.name))) {
    const layout = candidates.find((each) => hasKernel(each, tensor));
    if (!layout) continue;
    const key = `${layout} ${tensor.name.replace(/\d+/, '')}`;
    groups.set(key, { layout, names: [...(groups.get(key)?.names ?? []), tensor.name] });
  }
  const overrides = new BigUint64Array(2 * groups.size + 2);
  const patterns = [...groups.values()].map(({ layout, names }, index) => {
    const blocks = `(${names.map((name) => /\d+/.exec(name)?.[0]).join('|')})`;
    const text = Buffer.from(`^${names[0]!.replace(/\d+/, blocks).replaceAll('.', '\\.')}$\0`);
    const pattern = koffi.alloc('uint8', text.length) as bigint;
    koffi.encode(pattern, 'uint8', text, text.length);
    overrides.set([pattern, layout], 2 * index);
    return pattern;
  });
  try {
    return work(overrides);
  } finally {
    for (const pattern of patterns) koffi.free(pattern);
  }
}
