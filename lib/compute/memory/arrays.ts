export const sharedInts = (length: number): Int32Array => new Int32Array(new SharedArrayBuffer(4 * length));

export const sharedFloats = (length: number): Float64Array => new Float64Array(new SharedArrayBuffer(8 * length));

export const sharedBigInts = (length: number): BigInt64Array => new BigInt64Array(new SharedArrayBuffer(8 * length));
