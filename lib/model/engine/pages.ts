import { ggml } from './ggml.js';
import { bind, koffi, type Pointer } from './library.js';

const HUGE_PAGE_BYTES = 2n * 1024n * 1024n;
const MADV_HUGEPAGE = 14;

const libc =
  process.platform === 'linux'
    ? bind(koffi.load('libc.so.6'), '', { madvise: 'address size_t int > int', malloc_trim: 'size_t > int' })
    : undefined;

/** Decoding reads every weight once, so it gains from fewer page-table misses. Call this before filling the buffer. */
export function adviseHugePages(buffer: Pointer<'buffer'>): void {
  const start = ggml.backend_buffer_get_base(buffer);
  const first = ((start + HUGE_PAGE_BYTES - 1n) / HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES;
  const end = ((start + BigInt(ggml.backend_buffer_get_size(buffer))) / HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES;
  if (end > first) libc?.madvise(first, Number(end - first), MADV_HUGEPAGE);
}

/** Memory that goes back to the system when it is disposed of, and not at some later garbage collection. */
export function releasable(bytes: number): ArrayBuffer & Disposable {
  const buffer = new ArrayBuffer(bytes, { maxByteLength: bytes });
  return Object.assign(buffer, { [Symbol.dispose]: () => buffer.resize(0) });
}

/** glibc keeps what a thread freed in that thread's arena, where the next thread may never look. */
export function returnFreedPages(): void {
  libc?.malloc_trim(0);
}
