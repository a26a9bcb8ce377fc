import { ggml } from './ggml.js';
import { bind, koffi, type Pointer } from './library.js';

const HUGE_PAGE_BYTES = 2n * 1024n * 1024n;
const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;
/** Of koffi's stack of 2 MB: the top, which the call that frees the rest runs on, and how much below it is freed. */
const [STACK_KEPT_BYTES, STACK_FREED_BYTES] = [4096, 1024 * 1024];

const libc =
  process.platform === 'linux'
    ? bind(koffi.load('libc.so.6'), '', {
        madvise: 'address size_t int > int',
        malloc_trim: 'size_t > int',
        getpagesize: ' > int',
        dl_iterate_phdr: 'address data > int',
      })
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

/** koffi frees nothing when a thread ends. Call this after a worker's last native call: no other can follow. */
export function releaseThread(): void {
  returnStackPages();
  koffi.reset();
}

function returnStackPages(): void {
  if (!libc) return;
  // This function passes its callback the address of one of its own variables.
  let top = 0n;
  const callback = koffi.register(
    (address: bigint) => ((top = address), 1),
    koffi.pointer(koffi.proto('int', ['void *'])),
  );
  libc.dl_iterate_phdr(callback, null);
  koffi.unregister(callback);
  const end = top - BigInt(STACK_KEPT_BYTES);
  const start = end - (end % BigInt(libc.getpagesize())) - BigInt(STACK_FREED_BYTES);
  if (top) libc.madvise(start, STACK_FREED_BYTES, MADV_DONTNEED);
}
