// Runs on the measured thread, which may be CommonJS or a module.
import fs = require('node:fs');

/**
 * Writes the code that this thread runs beside its snapshot, as the `SavedScripts` that blame reads. A snapshot keeps
 * only the start of each script, and what a loader compiled in memory is in no file. The inspector is used within the
 * thread, and opens no port. It disturbs the heap, so call this only after the thread's last snapshot.
 */
function saveScripts(snapshot: string): void {
  const session = new (require('node:inspector') as typeof import('node:inspector')).Session();
  const found: { scriptId: string; url: string; sourceMapURL?: string }[] = [];
  const scripts: Record<string, { text: string; mapUrl?: string }> = {};
  session.connect();
  try {
    // A session within the thread answers before `post` returns.
    session.on('Debugger.scriptParsed', ({ params }) => found.push(params));
    session.post('Debugger.enable');
    for (const { scriptId, url, sourceMapURL: mapUrl } of found) {
      const isPackageFile = url.includes('/node_modules/') && !mapUrl?.startsWith('data:');
      if (url === '' || url.startsWith('node:') || isPackageFile) continue;
      session.post('Debugger.getScriptSource', { scriptId }, (error, result) => {
        if (!error) scripts[url] = { text: result.scriptSource, mapUrl };
      });
    }
  } finally {
    session.disconnect();
  }
  fs.writeFileSync(`${snapshot}.scripts.json`, JSON.stringify({ scripts, versions: process.versions }));
}

export = saveScripts;
