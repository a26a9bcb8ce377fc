import { executionAsyncId, executionAsyncResource } from 'node:async_hooks';
import { isPromise } from 'node:util/types';
import { setFlagsFromString } from 'node:v8';
import { type Context, createContext, runInContext } from 'node:vm';

/** Makes V8 list the frames of C++ functions, which it otherwise hides. */
const FLAG = 'experimental-stack-trace-frames';
const CAPTURE = 'Error.stackTraceLimit = Infinity; Error.prepareStackTrace = (_, frames) => frames; new Error().stack';

/** A context of its own, so that the settings of the module's `Error` neither matter nor change. */
let context: Context | undefined;

function captureFrames(): NodeJS.CallSite[] {
  const frames = runInContext(CAPTURE, (context ??= createContext())) as (NodeJS.CallSite & { isAsync(): boolean })[];
  return frames.filter((frame) => !frame.isAsync());
}

const isNodes = (frame: NodeJS.CallSite | undefined): boolean => frame?.getFileName()?.startsWith('node:') ?? false;

/** Frames that have no source, apart from those that Node's own code called. */
const countSourceless = (frames: NodeJS.CallSite[]): number =>
  frames.filter((frame, i) => frame.getLineNumber() === null && !isNodes(frames[i + 1])).length;

/** Whether this thread was paused in JavaScript that no addon has called. In doubt, it is false. */
export function isInPlainJavaScript(): boolean {
  const without = captureFrames();
  setFlagsFromString(`--${FLAG}`);
  const frames = captureFrames();
  setFlagsFromString(`--no-${FLAG}`);
  // `runInContext` is itself C++, so the flag must add a frame. It may not: all threads share it, and V8 may drop it.
  if (frames.length <= without.length || countSourceless(frames) !== countSourceless(without)) return false;

  // An addon that calls back from the event loop leaves no frame. So it must be Node's callback, or a promise's.
  return isNodes(frames.at(-1)) || executionAsyncId() === 0 || isPromise(executionAsyncResource());
}
