export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f6f7f4; --card: #fff; --ink: #1d241e; --faint: #5f6b61; --line: #dde2db;
  --served: #a9cdb0; --route: #24753b; --bad: #b3372a;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #141815; --card: #1d231e; --ink: #e4eae4; --faint: #9aa79c; --line: #323b33;
    --served: #3d6146; --route: #6fcf88; --bad: #f08b7f;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0; height: 100dvh; display: flex; flex-direction: column;
  font: 15px/1.45 system-ui, sans-serif; background: var(--page); color: var(--ink);
}
header { display: flex; flex-wrap: wrap; gap: 0 14px; align-items: baseline; padding: 14px 20px 0; }
h1 { margin: 0; font-size: 22px; color: var(--route); }
h2 { margin: 18px 0 8px; font-size: 15px; }
#model, small, dt, #route { color: var(--faint); overflow-wrap: anywhere; }
#state { margin-left: auto; color: var(--route); }
#state.bad, small.bad { color: var(--bad); }
main { flex: 1; min-height: 0; display: grid; grid-template-columns: 6fr 5fr; gap: 16px; padding: 12px 20px 20px; }
section { min-width: 0; overflow: auto; padding: 16px; background: var(--card); border: 1px solid var(--line); border-radius: 10px; }
#chat { display: flex; flex-direction: column; gap: 12px; }
#messages { flex: 1; overflow: auto; display: flex; flex-direction: column; gap: 12px; }
#messages p { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
.user { align-self: end; max-width: 85%; padding: 8px 12px; border-radius: 10px; background: var(--page); }
form { display: flex; flex-wrap: wrap; gap: 8px; justify-content: end; }
textarea, button { font: inherit; color: inherit; padding: 7px 12px; background: none; border: 1px solid var(--line); border-radius: 7px; }
textarea { width: 100%; resize: none; }
button:enabled { cursor: pointer; }
button:disabled { opacity: 0.45; }
#send { background: var(--route); color: var(--card); border-color: var(--route); }
#stop:enabled { color: var(--bad); border-color: var(--bad); }
dl { display: grid; grid-template-columns: repeat(3, 1fr); gap: 10px; margin: 0; }
dt, #route { font-size: 13px; }
dd { margin: 0; font-size: 20px; font-variant-numeric: tabular-nums; }
ul { margin: 0; padding: 0; list-style: none; }
li { margin-top: 14px; overflow-wrap: anywhere; }
li small { display: block; }
.blocks { display: flex; gap: 1px; height: 14px; margin: 3px 0; }
.blocks i { flex: 1; border-radius: 2px; background: var(--page); }
.blocks .served { background: var(--served); }
.blocks .route { background: var(--route); }
.blocks .missing { background: var(--bad); }
@media (max-width: 760px) {
  body { height: auto; }
  main { grid-template-columns: 1fr; }
  #chat { height: 70dvh; }
}
`;
