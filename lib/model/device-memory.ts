import type { DeviceChoice, DeviceInfo, Threads } from './options.js';

export interface DeviceMemory {
  readonly device: DeviceInfo;
  readonly freeBytes: number;
}

/** It loads native code, so call it only on the thread that owns the model. */
export async function deviceMemory(choice: DeviceChoice): Promise<DeviceMemory> {
  const [{ openDevice }, { freeBytes }] = await Promise.all([
    import('./engine/choice.js'),
    import('./engine/devices.js'),
  ]);
  const device = await openDevice(choice);
  return { device: device.info, freeBytes: freeBytes(device) };
}

/** In bytes of weights a second. As `deviceMemory`, and it keeps the thread busy for about 100 ms. */
export async function deviceSpeed(choice: DeviceChoice, threads: Threads): Promise<number | undefined> {
  const [{ openDevice }, { measureSpeed }] = await Promise.all([
    import('./engine/choice.js'),
    import('./engine/speed.js'),
  ]);
  return measureSpeed(await openDevice(choice), threads);
}
