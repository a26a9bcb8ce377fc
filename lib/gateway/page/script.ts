// Runs in the browser. Text reaches the document only through `append` and `textContent`, so it stays text.
export const SCRIPT = String.raw`
const POLL_MS = 1000;
const $ = (id) => document.getElementById(id);
// Resolved against the address, because the document's own URL may hold a key, and fetch refuses such a URL.
const at = (path) => new URL(path, location.origin + location.pathname);

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return (count / 1024 ** power).toFixed(power > 1 ? 1 : 0) + ' ' + ['B', 'KB', 'MB', 'GB'][power];
}

async function call(path, options) {
  const response = await fetch(at(path), options);
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

const range = ({ start, end }) => start + ':' + end;
const holds = (span, block) => span && span.start <= block && block < span.end;
const nameOf = ({ peerId }) => peerId.slice(-6);

function showState(text, isBad) {
  $('state').textContent = text;
  $('state').className = isBad ? 'bad' : '';
}

function nodeRow(node, coverage, hops) {
  const { blocks, state, report, error } = node;
  const own = hops.filter(({ peerId }) => peerId === node.peerId);
  const look = (block) => (own.some((hop) => holds(hop, block)) ? 'route' : holds(blocks, block) ? 'served' : '');
  const faults = error ?? report?.faults.join(', ');
  const facts = report && [
    'sessions ' + report.gauges.sessions,
    'KV ' + bytes(report.gauges.kvBytes) + ' (' + bytes(node.freeKvBytes) + ' free)',
    'pushes used ' + report.pushes.used,
  ];
  const row = make(
    'li',
    '',
    make('b', '', nameOf(node)),
    ' ' + (blocks ? 'blocks ' + range(blocks) + ', ' : '') + state,
    make('div', 'blocks', ...coverage.map((_, block) => make('i', look(block)))),
    make('small', faults ? 'bad' : '', faults || (facts ?? []).join(' · ')),
  );
  row.title = node.address;
  return row;
}

function draw({ model, coverage, missing, nodes, routes, lastRoute, gauges }) {
  const sum = (read) => nodes.reduce((total, { report }) => total + (report ? read(report) : 0), 0);
  const totals = {
    Running: gauges.running,
    Queued: gauges.queued,
    'Kept for reuse': gauges.keptSessions,
    'Sessions on nodes': sum((report) => report.gauges.sessions),
    'Pushes used': sum((report) => report.pushes.used),
    'KV memory': bytes(sum((report) => report.gauges.kvBytes)),
  };
  const route = routes.at(-1) ?? lastRoute;
  // The last node passes each new token back to the first.
  const back = route.length > 1 ? [nameOf(route[0])] : [];
  const hops = [...route.map((hop) => nameOf(hop) + ' (' + range(hop) + ')'), ...back].join(' → ');
  $('model').textContent = model;
  showState(missing.length ? 'No node serves blocks ' + missing.map(range).join(', ') : 'All blocks served', missing.length);
  $('totals').replaceChildren(
    ...Object.entries(totals).map(([name, value]) => make('div', '', make('dt', '', name), make('dd', '', value))),
  );
  $('coverage').replaceChildren(...coverage.map((count) => make('i', count ? 'served' : 'missing')));
  $('nodes').replaceChildren(...nodes.map((node) => nodeRow(node, coverage, routes.flat())));
  $('route').textContent = hops && (routes.length ? 'Route in use: ' : 'Last route: ') + hops;
}

async function poll() {
  try {
    if (!document.hidden) draw(await (await call('status')).json());
  } catch (error) {
    showState('The gateway does not answer: ' + error.message, true);
  }
  setTimeout(poll, POLL_MS);
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', read; !(read = await reader.read()).done; ) {
    const whole = (rest + read.value).split('\n');
    rest = whole.pop();
    yield* whole;
  }
}

const history = [];
let stop;

async function answer(text, note) {
  const leave = new AbortController();
  let id;
  let stopped = false;
  // Until its id has come, a request can only be cut off.
  stop = () => {
    stopped = true;
    if (id) call('v1/requests/' + id + '/stop', { method: 'POST' }).catch(() => leave.abort());
    else leave.abort();
  };
  try {
    const { signal } = leave;
    const [{ id: model }] = (await (await call('v1/models', { signal })).json()).data;
    const question = { model, messages: history, temperature: 0.3, stream: true, stream_options: { include_usage: true } };
    const headers = { 'content-type': 'application/json' };
    const response = await call('v1/chat/completions', { method: 'POST', headers, body: JSON.stringify(question), signal });
    for await (const line of lines(response.body)) {
      if (line === 'data: [DONE]') return;
      if (line.startsWith(': queued')) note.textContent = 'Q' + line.slice(3);
      if (!line.startsWith('data: ')) continue;
      const { error, choices, usage, ...event } = JSON.parse(line.slice(6));
      if (error) throw new Error(error.message);
      id = event.id;
      const piece = choices[0]?.delta.content;
      if (piece) {
        const { scrollHeight, scrollTop, clientHeight } = $('messages');
        text.append(piece);
        note.textContent = '';
        if (scrollHeight - scrollTop - clientHeight < 40) note.scrollIntoView({ block: 'nearest' });
      }
      if (!usage) continue;
      const reused = usage.prompt_tokens_details.cached_tokens + ' of ' + usage.prompt_tokens + ' prompt tokens reused';
      note.textContent = (stopped ? 'Stopped after ' : '') + usage.completion_tokens + ' tokens · ' + reused;
    }
    throw new Error('The connection was lost');
  } catch (error) {
    note.textContent = leave.signal.aborted ? 'Stopped' : error.message;
    note.className = leave.signal.aborted ? '' : 'bad';
  }
}

function setBusy(isBusy) {
  $('send').disabled = $('clear').disabled = isBusy;
  $('stop').disabled = !isBusy;
}

$('form').onsubmit = async (event) => {
  event.preventDefault();
  const content = $('prompt').value.trim();
  if (!content || $('send').disabled) return;
  const [text, note] = [make('p', ''), make('small', '', 'Reading')];
  $('prompt').value = '';
  $('messages').append(make('p', 'user', content), make('div', 'assistant', text, note));
  note.scrollIntoView({ block: 'nearest' });
  history.push({ role: 'user', content });
  setBusy(true);
  await answer(text, note);
  // Some chat templates refuse roles that do not alternate.
  if (text.textContent) history.push({ role: 'assistant', content: text.textContent });
  else history.pop();
  setBusy(false);
};
$('prompt').onkeydown = (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $('form').requestSubmit();
};
$('stop').onclick = () => stop();
$('clear').onclick = () => {
  history.length = 0;
  $('messages').replaceChildren();
};
poll();
`;
