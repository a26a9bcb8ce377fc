// Which device a node plans its memory for.
import type { DeviceMemory } from '../../../model/device-memory.js';
import { blockBytes, type Checkpoint, type DeviceChoice, type WeightType } from '../../../model/index.js';
import { MEMORY_SHARE } from '../../rules/shortfall.js';
import { type BesideBlocks, besideBytes, type MemoryPlan, planMemory, showSize } from './memory.js';

interface Given extends BesideBlocks {
  readonly device?: DeviceChoice | undefined;
  readonly weights?: WeightType | undefined;
  readonly maxMemoryBytes?: number | undefined;
  readonly kvBudgetBytes?: number | undefined;
  readonly blockCount: number | undefined;
}

export interface DevicePlan extends MemoryPlan {
  readonly maxMemoryBytes: number;
  readonly device: DeviceChoice;
  /** Why `auto` has become the CPU. */
  readonly whyNotGpu?: string;
}

export async function planOnDevice(
  checkpoint: Checkpoint,
  given: Given,
  memoryOf: (choice: DeviceChoice) => Promise<DeviceMemory>,
): Promise<DevicePlan> {
  const { device = 'auto', weights } = given;
  const memory = await memoryOf(device);
  const maxMemoryBytes = given.maxMemoryBytes ?? Math.floor(MEMORY_SHARE * memory.freeBytes);
  const isMemoryGiven = given.maxMemoryBytes !== undefined;
  const mayFallBack = device === 'auto' && memory.device.kind === 'gpu';
  try {
    const plan = planMemory(checkpoint, { ...given, maxMemoryBytes, isMemoryGiven });
    const bytes = plan.blockCount * blockBytes(checkpoint.config, weights) + besideBytes(given) + plan.kvBudgetBytes;
    if (!mayFallBack || bytes <= memory.freeBytes) return { ...plan, maxMemoryBytes, device };
  } catch (error) {
    // What the user's own limits rule out is refused again for the CPU.
    if (!mayFallBack) throw error;
  }
  const whyNotGpu = `${memory.device.description} has ${showSize(memory.freeBytes)} free, too little for the blocks and their KV budget`;
  return { ...(await planOnDevice(checkpoint, { ...given, device: 'cpu' }, memoryOf)), whyNotGpu };
}
