// ggml's registry of devices is process-wide and has no lock, so only the thread that owns the model imports this.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { availableBytes } from '../machine.js';
import type { DeviceInfo } from '../options.js';
import { base, type BufferType, ggml } from './ggml.js';
import {
  bind,
  type Bound,
  findLibraries,
  koffi,
  libraries,
  openLibrary,
  PACKAGE,
  parseSignature,
  type Pointer,
} from './library.js';

export interface Device {
  readonly info: DeviceInfo;
  readonly handle: Pointer<'device'>;
  readonly memory: BufferType;
}

/** Nothing checks a foreign signature, so another version could corrupt memory in silence. */
const GGML_VERSION = '0.23.0';
const DeviceType = { CPU: 0, GPU: 1, INTEGRATED_GPU: 2 };
/** In order of preference. Metal is in the Mac's own package. */
const GPU_BACKENDS = process.platform === 'darwin' ? [] : ['cuda', 'vulkan'];

if (ggml.version() !== GGML_VERSION) {
  const message = `${PACKAGE} ${libraries.version} holds ggml ${ggml.version()}, but Sepal needs ${GGML_VERSION}`;
  throw new SepalError('ENGINE_UNAVAILABLE', message);
}
// Or a failed assertion forks and attaches a debugger.
process.env.GGML_NO_BACKTRACE ??= '1';
// ggml logs from any thread, so its callback must be native. `ggml_version` ignores its arguments and does nothing.
if (!process.env.SEPAL_GGML_LOG) ggml.log_set(base.symbol('ggml_version') as bigint, null);

const registry = bind(openLibrary(/^(lib)?ggml\..*(so|dylib|dll)$/), 'ggml_backend_', {
  load: 'str > registry?',
  load_all_from_path: 'str > void',
  dev_by_type: 'int > device?',
});
if (!registry.dev_by_type(DeviceType.CPU)) registry.load_all_from_path(libraries.folder);
const cpuDevice = registry.dev_by_type(DeviceType.CPU);
if (!cpuDevice) throw new SepalError('ENGINE_UNAVAILABLE', `${PACKAGE} has no kernels for this processor`);

/** These live in whichever of the CPU libraries ggml chose for this processor. */
function cpuFunction<const Signature extends string>(name: string, signature: Signature): Bound<Signature> {
  const address = ggml.backend_reg_get_proc_address(ggml.backend_dev_backend_reg(cpuDevice!), `ggml_${name}`);
  const type = koffi.proto(...parseSignature(signature));
  return ((...args: unknown[]) => koffi.call(address, type, ...args) as unknown) as Bound<Signature>;
}

export const cpu = {
  newPool: cpuFunction('threadpool_new', 'data > pool'),
  freePool: cpuFunction('threadpool_free', 'pool > void'),
  setPool: cpuFunction('backend_cpu_set_threadpool', 'backend pool > void'),
  setThreads: cpuFunction('backend_set_n_threads', 'backend int > void'),
  setAbortCallback: cpuFunction('backend_set_abort_callback', 'backend address context > void'),
  extraBufferTypes: cpuFunction('backend_dev_get_extra_bufts', 'device > address'),
};

function describe(kind: DeviceInfo['kind'], handle: Device['handle']): Device {
  const info = { kind, name: ggml.backend_dev_name(handle), description: ggml.backend_dev_description(handle).trim() };
  return { info, handle, memory: ggml.backend_dev_buffer_type(handle) };
}

/**
 * A GPU, or why there is none. A GPU package repeats the CPU package's libraries. Only its back end is taken, so both
 * devices work in one process.
 */
export async function findGpu(): Promise<Device | string> {
  const gpu = (): Device['handle'] | null =>
    registry.dev_by_type(DeviceType.GPU) ?? registry.dev_by_type(DeviceType.INTEGRATED_GPU);
  const reasons: string[] = [];
  for (const backend of GPU_BACKENDS) {
    if (gpu()) break;
    const name = `${PACKAGE}-${backend}`;
    const found = await findLibraries(name).catch(() => undefined);
    if (found?.version !== libraries.version) {
      reasons.push(`for ${backend}, run "npm install ${name}@${libraries.version}"`);
      continue;
    }
    const file = readdirSync(found.folder).find((file) => file.includes(`ggml-${backend}.`));
    const loaded = file && registry.load(join(found.folder, file));
    reasons.push(`${name} is installed, but ${loaded ? 'found no device' : 'could not load its driver'}`);
  }
  const handle = gpu();
  return handle ? describe('gpu', handle) : reasons.join('; ') || 'Metal needs a Mac with Apple silicon';
}

export const cpuOnly = (): Device => describe('cpu', cpuDevice);

/** The system would grant the memory, and kill the process as it is filled. */
export function checkFits({ info, handle }: Device, what: string, bytes: number, advice: string): void {
  const [free, total] = [new BigUint64Array(1), new BigUint64Array(1)];
  if (info.kind === 'gpu') ggml.backend_dev_memory(handle, free, total);
  const available = info.kind === 'gpu' ? Number(free[0]) : availableBytes();
  if (bytes <= available) return;
  const size = (bytes: number): string => `${Math.ceil(bytes / MB).toLocaleString('en')} MB`;
  const where = info.kind === 'gpu' ? info.description : 'this machine';
  throw new SepalError(
    'OUT_OF_MEMORY',
    `${what} would take ${size(bytes)}, but ${where} has ${size(available)} free. ${advice}`,
  );
}
