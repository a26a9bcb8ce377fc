// Encodes GGUF version 3.
const ALIGNMENT = 32;
const ARRAY = 9;

const scalar = (List, convert) => (value) => Buffer.from(List.of(convert(value)).buffer);
const u32 = scalar(Uint32Array, Number);
const u64 = scalar(BigUint64Array, BigInt);
const string = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

const KINDS = {
  u16: [2, scalar(Uint16Array, Number)],
  u32: [4, u32],
  i32: [5, scalar(Int32Array, Number)],
  f32: [6, scalar(Float32Array, Number)],
  bool: [7, scalar(Uint8Array, Number)],
  string: [8, string],
  u64: [10, u64],
};

/** Keys that libllama reads as floats, even when their value is whole. */
const FLOAT_KEY = /epsilon|freq_base|[._]scale$|factor$|softcapping|clamp|alibi|multiplier$|beta|alpha|xielu|bound$/;

function kindOf(key, value) {
  const items = [value].flat();
  if (typeof items[0] === 'boolean') return 'bool';
  if (typeof items[0] === 'bigint') return 'u64';
  if (typeof items[0] !== 'number') return 'string';
  if (FLOAT_KEY.test(key) || !items.every(Number.isInteger)) return 'f32';
  return Array.isArray(value) ? 'i32' : 'u32';
}

function encodeKey([key, given]) {
  const { kind, value } = given.kind ? given : { kind: kindOf(key, given), value: given };
  const [id, encode] = KINDS[kind];
  if (!Array.isArray(value)) return [string(key), u32(id), encode(value)];
  return [string(key), u32(ARRAY), u32(id), u64(value.length), Buffer.concat(value.map(encode))];
}

const padding = (length) => Buffer.alloc(-length & (ALIGNMENT - 1));

/** A value in `keys` is plain, or `{ kind, value }` to fix its type. A tensor is `{ name, shape, type, data }`. */
export function encodeGguf(keys, tensors) {
  const entries = Object.entries(keys);
  const fields = [Buffer.from('GGUF'), u32(3), u64(tensors.length), u64(entries.length), ...entries.flatMap(encodeKey)];
  let offset = 0;
  for (const { name, shape, type, data } of tensors) {
    fields.push(string(name), u32(shape.length), ...shape.map(u64), u32(type), u64(offset));
    offset += data.length + padding(data.length).length;
  }
  const sections = [Buffer.concat(fields), ...tensors.map(({ data }) => data)];
  return Buffer.concat(sections.flatMap((bytes) => [bytes, padding(bytes.length)]));
}
