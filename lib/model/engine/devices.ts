// ggml's registry of devices is process-wide and has no lock, so only the thread that owns the model imports this.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { availableBytes } from '../machine.js';
import type { DeviceInfo } from '../options.js';
import { ggml } from './ggml.js';
import { bind, type Bound, findLibraries, koffi, libraries, PACKAGE, parseSignature, type Pointer } from './library.js';
import { llama, registryLibrary } from './llama.js';

export interface Device {
  readonly info: DeviceInfo;
  /** All of the machine's, or none for the CPU. */
  readonly gpus: readonly Pointer<'device'>[];
}

const DeviceType = { CPU: 0, GPU: 1, INTEGRATED_GPU: 2 };
/** In order of preference. The second is built for CUDA 12, and the first for 13. Metal is in the Mac's own package. */
const GPU_PACKAGES =
  process.platform === 'darwin'
    ? []
    : [
        { suffix: 'cuda', backend: 'cuda', folder: '' },
        { suffix: 'cuda-ext', backend: 'cuda', folder: 'fallback' },
        { suffix: 'vulkan', backend: 'vulkan', folder: '' },
      ];

// Or a failed assertion forks and attaches a debugger.
process.env.GGML_NO_BACKTRACE ??= '1';
// Or Metal aborts a process that exits with a model still loaded.
if (process.platform === 'darwin') process.env.GGML_METAL_NO_RESIDENCY ??= '1';

const registry = bind(registryLibrary, 'ggml_backend_', {
  load: 'str > registry?',
  load_all_from_path: 'str > void',
  dev_by_type: 'int > device?',
  dev_count: ' > size_t',
  dev_get: 'size_t > device',
});
if (!registry.dev_by_type(DeviceType.CPU)) registry.load_all_from_path(libraries.folder);
export const cpuDevice = registry.dev_by_type(DeviceType.CPU)!;
if (!cpuDevice) throw new SepalError('ENGINE_UNAVAILABLE', `${PACKAGE} has no kernels for this processor`);
llama.backend_init();

/** These live in whichever of the CPU libraries ggml chose for this processor. */
function cpuFunction<const Signature extends string>(name: string, signature: Signature): Bound<Signature> {
  const address = ggml.backend_reg_get_proc_address(ggml.backend_dev_backend_reg(cpuDevice), `ggml_${name}`);
  const type = koffi.proto(...parseSignature(signature));
  return ((...args: unknown[]) => koffi.call(address, type, ...args) as unknown) as Bound<Signature>;
}

export const cpu = {
  newPool: cpuFunction('threadpool_new', 'data > pool'),
  setThreads: cpuFunction('backend_set_n_threads', 'backend int > void'),
  freePool: cpuFunction('threadpool_free', 'pool > void'),
  extraBufferTypes: cpuFunction('backend_dev_get_extra_bufts', 'device > address'),
};

function describe(kind: DeviceInfo['kind'], handles: Device['gpus']): DeviceInfo {
  const descriptions = handles.map((handle) => ggml.backend_dev_description(handle).trim());
  const names = handles.map((handle) => ggml.backend_dev_name(handle));
  return { kind, name: names.join(', '), description: [...new Set(descriptions)].join(', ') };
}

/** As in llama.cpp, integrated ones count only where there are no others. */
function listGpus(): Device['gpus'] {
  const devices = Array.from({ length: registry.dev_count() }, (_, index) => registry.dev_get(index));
  const ofType = (type: number): Device['gpus'] => devices.filter((each) => ggml.backend_dev_type(each) === type);
  return ofType(DeviceType.GPU).length > 0 ? ofType(DeviceType.GPU) : ofType(DeviceType.INTEGRATED_GPU);
}

export interface NoGpu {
  readonly why: string;
  /** The user has installed a back end, and so would want to know. */
  readonly isInstalled: boolean;
}

/** A GPU package repeats the CPU package's libraries. Only its back end is taken, so both devices work in one process. */
export async function findGpus(): Promise<Device | NoGpu> {
  const [failures, advice]: [string[], string[]] = [[], []];
  for (const { suffix, backend, folder } of GPU_PACKAGES) {
    if (listGpus().length > 0) break;
    const name = `${PACKAGE}-${suffix}`;
    const found = await findLibraries(name).catch(() => undefined);
    const path = found && join(found.folder, folder);
    if (found?.version !== libraries.version || !existsSync(path!)) {
      advice.push(`for ${suffix === 'cuda-ext' ? 'CUDA 12' : backend}, run "npm install ${name}@${libraries.version}"`);
      continue;
    }
    const file = readdirSync(path!).find((file) => file.includes(`ggml-${backend}.`));
    const loaded = file && registry.load(join(path!, file));
    failures.push(`${name} is installed, but ${loaded ? 'found no device' : 'could not load its driver'}`);
  }
  const gpus = listGpus();
  if (gpus.length > 0) return { info: describe('gpu', gpus), gpus };
  const why = [...failures, ...advice].join('; ') || 'Metal needs a Mac with Apple silicon';
  return { why, isInstalled: failures.length > 0 };
}

export const cpuOnly = (whyNotGpu?: string): Device => ({
  info: { ...describe('cpu', [cpuDevice]), ...(whyNotGpu && { whyNotGpu }) },
  gpus: [],
});

export function freeBytes({ gpus }: Device): number {
  if (gpus.length === 0) return availableBytes();
  const [free, total] = [new BigUint64Array(1), new BigUint64Array(1)];
  return gpus.reduce((sum, gpu) => (ggml.backend_dev_memory(gpu, free, total), sum + Number(free[0])), 0);
}

/** The system would grant the memory, and kill the process as it is filled. */
export function checkFits(device: Device, what: string, bytes: number, advice: string): void {
  const available = freeBytes(device);
  if (bytes <= available) return;
  const size = (bytes: number): string => `${Math.ceil(bytes / MB).toLocaleString('en')} MB`;
  const where = device.info.kind === 'gpu' ? device.info.description : 'this machine';
  throw new SepalError(
    'OUT_OF_MEMORY',
    `${what} would take ${size(bytes)}, but ${where} has ${size(available)} free. ${advice}`,
  );
}
