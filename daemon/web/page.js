
const phases = ["build", "check", "flash", "capture", "locate", "attack"];
const liveEvery = 500, maxListed = 200;

let bench;
// onShow is the entry of the campaign that the page has drawn, which is the one that its buttons act on.
let onShow;
// chosen is the campaign that the operator picked, and is kept in the address. Without one the page follows the bench.
let chosen = new URLSearchParams(location.hash.slice(1)).get("campaign");
// pinned has the cycle that the operator picked for each pane. Without one, the first
// shows the untouched firmware, and the second the live, the best or the latest build.
let pinned = [null, null], comparing = false;
const arrivals = [], memory = new Memory();

const panes = pinned.map((_, side) => new Pane($("panes"), cycle => pin(side, cycle)));
panes[0].explorer.node.hidden = true;
const drawLadder = ladderFigure($("ladder")), drawAttacks = attackFigures($("attack-figures")), drawGrowth = growthFigure($("growth"));

$("problem").onclick = () => $("problem").hidden = true;

function choose(id) {
  chosen = id;
  history.replaceState(null, "", "#" + new URLSearchParams({campaign: id}));
  $("problem").hidden = true;
  refresh();
}

function pin(side, cycle) {
  pinned[side] = cycle;
  refresh();
}

// captureRate is in traces a second, over the last five seconds.
function captureRate(stored) {
  const now = performance.now();
  arrivals.push([now, stored]);
  while (now - arrivals[0][0] > 5000 || arrivals[0][1] > stored) arrivals.shift();
  return (stored - arrivals[0][1]) / Math.max(1, (now - arrivals[0][0]) / 1000);
}

function drawHealth() {
  const {live, running} = bench, {traces, flashes, flash_failures: failures} = live.counters;
  const tone = (className, text, title = "") => el("span", {className, title}, text);
  const instrument = up => up ? tone("running", "● up") : tone("note", running ? "○ no answer" : "○ idle");
  const meter = (value, max) => max ? el("span", {}, el("progress", {max, value}), `${count(value)} / ${count(max)}`) : "–";
  const rejected = Object.entries(traces.rejected), total = rejected.reduce((sum, [, n]) => sum + n, 0);
  const rows = [
    ["Scope", instrument(live.scope_up)], ["Target", instrument(live.target_up)], ["Chip", live.chip.name || "–"],
    ["Capture", `${count(captureRate(traces.stored) * Boolean(running))} traces/s`], ["Stored", count(traces.stored)],
    ["Rejected", tone(total ? "warn" : "", count(total), rejected.map(pair => pair.join(": ")).join("\n"))],
    ["Clipped", tone(traces.clipped ? "warn" : "", count(traces.clipped))],
    ["Ring", meter(live.ring_traces, live.ring_capacity)],
    ["Flashes", failures ? tone("warn", `${count(flashes)}, ${failures} failed`) : count(flashes)],
    ["Flash wear", meter(live.chip.erases, live.chip.erase_budget)],
    ["Disk free", tone(bench.disk_free_bytes < 1e9 ? "bad" : "", bytes(bench.disk_free_bytes))]];
  $("health").replaceChildren(...rows.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
  Object.assign($("kind"), {textContent: bench.kind === "sim" ? "simulated" : bench.kind, className: "chip push" + (["sim", "replay"].includes(bench.kind) ? " warn" : "")});
  $("version").textContent = bench.version;
  document.title = running ? `${running.cycles_done}/${running.cycles_planned} ${live.phase} · leakloop` : "leakloop";
}

// stateChips gives a finished campaign's outcome in place of its state.
function stateChips({state, outcome, missed}) {
  const word = state === "done" && outcome ? outcome : state;
  return el("span", {}, el("span", {className: "chip " + word}, word), missed && " ", missed && el("span", {className: "chip bad"}, "missed"));
}

// drawQueue lists what is still to come in the order in which it will run, then the rest, newest first.
function drawQueue(campaigns, current) {
  const inState = (...states) => campaigns.filter(entry => states.includes(entry.state));
  const entries = [...inState("running"), ...inState("queued", "paused"), ...inState("done", "stopped", "failed").reverse().slice(0, maxListed)];
  const when = entry => entry.created ? new Date(entry.created).toLocaleString([], {month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hour12: false}) : "";
  refill($("queue"), ...entries.map(entry => keyed(entry.id,
    el("button", {ariaCurrent: entry === current, title: entry.name, onclick: () => choose(entry.id)},
      el("b", {}, entry.name || entry.id), el("span", {className: "note"}, when(entry)), stateChips(entry)))));
}

function drawCampaign({entry, summary, overview, files}) {
  if (entry.id !== onShow?.id) pinned = [null, null];
  onShow = entry;
  $("campaign").hidden = false;
  $("name").textContent = entry.name || entry.id;
  $("id").textContent = entry.name && entry.name !== entry.id ? entry.id : "";
  $("state").replaceChildren(el("span", {className: "chip " + entry.state}, entry.state));
  $("pause").hidden = !["running", "queued"].includes(entry.state);
  $("resume").hidden = entry.state !== "paused";
  $("stop").hidden = $("pause").hidden && $("resume").hidden;
  $("hardened").hidden = !files.hardened;
  $("hardened").textContent = summary.verdict?.outcome === "withstood" ? "Download hardened library" : "Download library as measured";
  // While it runs, the line of progress says all that the headline would.
  refill($("answer"), ...answerOf(overview.answer).slice(entry.state === "running" && !summary.verdict ? 1 : 0));

  $("builds").hidden = $("limits").hidden = !summary.cycles.length;
  $("ladder").hidden = !overview.ladder.rungs;
  drawLadder(overview.ladder);
  refill($("table"), noteOf(overview.ladder.note), ...tableOf(overview.builds, cycle => {
    pin(1, cycle);
    $("leaks").scrollIntoView({block: "nearest"});
  }));
  refill($("caveats"), listOf(overview.caveats), el("h3", {}, "Not tested"), listOf(overview.not_tested));
  $("attackers").hidden = !overview.attacks;
  refill($("attack-tables"), ...(overview.attacks ?? []).flatMap(table => tableOf(table)));
  drawAttacks(summary);
  $("ttest").hidden = !overview.ttests.rows.length;
  refill($("ttest-table"), ...tableOf(overview.ttests));
  drawGrowth(summary);
  $("leaks").hidden = !summary.cycles.length && entry.state !== "running";
  $("compare").hidden = !summary.cycles.length;
}

function drawProgress(progress) {
  $("progress").hidden = !progress;
  if (!progress) return;
  $("phases").replaceChildren(el("b", {}, progress.confirming ? `verdict on cycle ${progress.cycle}` : `cycle ${progress.cycle}`),
    ...phases.map(phase => el("span", {className: phase === progress.phase || phase === progress.analysis?.phase ? "now" : ""}, phase)));
  Object.assign($("done"), {max: 1, value: progress.share});
  const {activity, done, total, seconds_left: left, analysis, bench_time: time} = progress;
  $("activity").textContent = [
    activity + (total ? `: ${count(done)} of ${count(total)}` : ""),
    left && (left < 120 ? `${left} s left` : `${count(Math.round(left / 60))} min left`),
    analysis && `${analysis.phase}: ${analysis.activity}`,
    time && `instruments idle ${Math.round(100 * time.idle_share)}% of the time`,
  ].filter(Boolean).join(" · ");
}

async function drawPanes(campaign) {
  const {entry: {progress}, summary: {cycles, verdict}} = campaign, {image} = bench.live;
  // Until the image on the board has figures of its own, a finished cycle stays on show.
  const best = verdict?.cycle ?? (progress?.confirming ? progress.cycle : cycles.length - 1);
  const following = progress && (image.snr || image.ttest) ? "live" : best;
  const listed = cycles.map(c => [c.index, cycleTitle(c)]);
  options(panes[0].explorer.choice, listed);
  options(panes[1].explorer.choice, progress ? [["", "Follow the bench"], ...listed] : listed);
  panes[0].explorer.choice.value = pinned[0] ?? 0;
  panes[1].explorer.choice.value = pinned[1] ?? (progress ? "" : best);
  panes[0].explorer.node.hidden = !comparing || !cycles.length;
  await Promise.all([comparing && panes[0].draw(campaign, pinned[0] ?? 0), panes[1].draw(campaign, pinned[1] ?? following)]);
}

async function draw() {
  const {revision, running} = bench;
  const campaigns = await memory.keep("campaigns", [revision, running?.cycles_done, chosen], async () => (await get("campaigns")).campaigns);
  const listed = campaigns.find(e => e.id === chosen) ?? campaigns.find(e => e.id === running?.id) ?? campaigns.at(-1);
  $("welcome").hidden = Boolean(listed);
  await memory.keep("queue", [memory.key("campaigns"), listed?.id], () => drawQueue(campaigns, listed));
  if (!listed) return;
  const entry = listed.id === running?.id ? running : listed;
  const found = await memory.keep("campaign", [entry.id, entry.state, entry.cause, entry.cycles_done], async () => {
    // The overview of a folder that cannot be read says why.
    const unreadable = error => entry.state === "failed" && !error.unreachable ? {} : Promise.reject(error);
    const [summary, overview, files] = await Promise.all([
      get(campaignPath(entry.id)).catch(unreadable), get(campaignPath(entry.id, "overview")), get(campaignPath(entry.id, "files"))]);
    summary.cycles ??= [];
    drawCampaign({entry, summary, overview, files});
    return {summary, files};
  });
  drawProgress(entry.progress);
  await drawPanes({...found, entry});
}

// refresh draws one thing at a time, and skips to the newest state when drawing falls behind.
let drawing = false, again = false;
async function refresh() {
  again = true;
  if (drawing || !bench || document.hidden) return;
  drawing = true;
  while (again) {
    again = false;
    await draw().catch(error => error.unreachable || showProblem(error));
    if (again) await sleep(liveEvery);
  }
  drawing = false;
}
document.onvisibilitychange = refresh;

for (const action of ["pause", "resume", "stop"]) {
  $(action).onclick = async () => {
    const {id, name} = onShow;
    if (action === "stop" && !confirm(`Stop ${name ? `“${name}” (${id})` : id} for good? What it has measured is kept.`)) return;
    choose(id);
    await call(campaignPath(id, action), {method: "POST"}).catch(showProblem);
  };
}

// The tab opens before the fetch, while the click still allows it.
$("report").onclick = () => {
  const tab = open();
  call(campaignPath(onShow.id, "report")).then(async response => tab.location = URL.createObjectURL(await response.blob()), error => {
    tab.close();
    showProblem(error);
  });
};
$("save-report").onclick = () => download($("save-report"), campaignPath(onShow.id, "report"), onShow.id + "-");
$("hardened").onclick = () => download($("hardened"), campaignPath(onShow.id, "hardened"), onShow.id + "-");
$("new").onclick = () => openForm(bench.defaults);
$("compare").onclick = () => {
  $("compare").ariaPressed = comparing = !comparing;
  refresh();
};

watchBench(event => {
  bench = event;
  drawHealth();
  refresh();
});
