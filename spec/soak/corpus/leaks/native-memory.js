// Memory from malloc that is never freed. Only the process's resident size shows it.
import koffi from 'koffi';

const libc = koffi.load({ darwin: 'libSystem.B.dylib', win32: 'msvcrt.dll' }[process.platform] ?? 'libc.so.6');
const malloc = libc.func('void *malloc(size_t)');
const memset = libc.func('void *memset(void *, int, size_t)');

export default async function* (session) {
  memset(malloc(1_024), 1, 1_024); // A page is not resident until it is written.
  for await (const step of session) yield step.payload;
}
