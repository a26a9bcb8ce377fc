import { show } from '../../errors.js';
import { decodeExpertInfo, encodeExpertInfo } from './messages.js';
import { descriptor, pack, tuple, unpackMap } from './msgpack.js';
import { badMessage } from './protobuf.js';

/** The reply to `rpc_info`. */
export interface Info {
  readonly version: string;
  /** Free cache, in tokens times blocks. */
  readonly cacheTokensAvailable: number;
  /** The schemas are made from it. A request with an empty `uid` is answered without them. */
  readonly hiddenSize?: number | undefined;
  /** Further keys, each starting with `sepal_`. They are not checked here. */
  readonly extras?: Record<string, unknown> | undefined;
}

/** Python fails on a descriptor with any key more or less. The first dimension, the batch, is left open. */
const describe = (dtype: string, ...size: number[]): unknown =>
  descriptor({
    size: tuple(null, ...size),
    dtype: `torch.${dtype}`,
    layout: 'torch.strided',
    requires_grad: false,
    pin_memory: false,
    compression: 0,
    device_type: null,
    device_index: null,
  });

function schemas(hiddenSize: number): object {
  const hidden = describe('float32', 1, 2048, hiddenSize);
  return {
    inference_schema: tuple(tuple(hidden, describe('float32'), describe('int64')), {}),
    forward_schema: tuple(tuple(hidden), {}),
    outputs_schema: tuple(hidden),
    keyword_names: tuple(),
  };
}

/** A whole ExpertInfo. */
export function encodeInfo({ version, cacheTokensAvailable, hiddenSize, extras }: Info): Uint8Array {
  const info = { ...extras, version, dht_client_mode: false, cache_tokens_available: cacheTokensAvailable };
  return encodeExpertInfo(pack(hiddenSize === undefined ? info : { ...info, ...schemas(hiddenSize) }));
}

function hiddenSizeOf(schema: unknown): number {
  const size = (schema as { size?: unknown }[][])[0]?.[0]?.size;
  const last: unknown = Array.isArray(size) ? size.at(-1) : undefined;
  if (Number.isSafeInteger(last) && (last as number) > 0) return last as number;
  throw badMessage('In rpc_info, "inference_schema" must start with the size of the hidden states');
}

export function decodeInfo(bytes: Uint8Array): Info {
  const map = unpackMap('reply to rpc_info', decodeExpertInfo(bytes));
  const { version, cache_tokens_available: available, inference_schema: schema } = map;
  if (typeof version !== 'string') throw badMessage(`In rpc_info, "version" must be a string, not ${show(version)}`);
  if (!Number.isFinite(available)) {
    throw badMessage(`In rpc_info, "cache_tokens_available" must be a number, not ${show(available)}`);
  }
  return {
    version,
    cacheTokensAvailable: available as number,
    hiddenSize: schema == null ? undefined : hiddenSizeOf(schema),
    extras: Object.fromEntries(Object.entries(map).filter(([key]) => key.startsWith('sepal_'))),
  };
}
