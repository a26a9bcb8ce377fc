import { mayExit, nameThread } from '../../support/fixtures/exit.js';
import { partOf } from './ledger.js';

export { onBroadcast } from '../../support/fixtures/exit.js';

const never = new Int32Array(new SharedArrayBuffer(4));
let ledger;

export function setup(data, { index }) {
  ledger = data;
  nameThread('processor', index);
}

async function runSlice({ serial, slices, busyMs }, task) {
  if (task.slice === 0) Atomics.add(ledger.starts, serial, 1);
  mayExit();
  Atomics.wait(never, 0, 0, busyMs);
  const part = partOf(serial, task.slice);
  const parts = (task.state = [...(task.state ?? []), part]);
  await task.emit(part);
  mayExit();
  return parts.length < slices ? task.suspend(slices - parts.length) : { parts };
}

export default (inputs, { tasks }) => Promise.all(tasks.map((task, i) => runSlice(inputs[i], task)));
