
// livePoints thins the curves that are fetched twice a second. A finished cycle's come whole, and once.
const livePoints = 12000;
const setTitles = {attack: "Attack traces", profiling: "Profiling traces", tvla: "t-test traces"};

// Pane is one build on the page: its figures, curves, listing and downloads.
class Pane {
  constructor(parent, onChoose) {
    this.explorer = new Explorer(parent);
    const {choice, head, node} = this.explorer;
    choice.onchange = () => onChoose(choice.value === "" ? null : Number(choice.value));
    this.downloads = el("div", {className: "bar downloads"});
    this.withKey = keyed("key", el("input", {type: "checkbox"}));
    this.figures = el("div");
    head.after(this.figures);
    this.ranks = new Chart(node, {title: "Guessing entropy of a key byte", xLabel: "attack traces", height: 150, xLog: true, fromZero: true});
    node.append(this.downloads);
    this.memory = new Memory();
  }

  // draw shows the image on the board if shown is "live", and otherwise a finished cycle, if there is one.
  async draw({entry, summary, files}, shown) {
    const {explorer, memory} = this, live = shown === "live", cycle = summary.cycles[shown];
    const figures = live ? bench.live.image : cycle ?? {}, from = live ? "bench" : cycle && campaignPath(entry.id, `cycles/${shown}`);
    // An image that is measured again has the same digest and other curves, so the zoom lasts only while this does.
    const build = [entry.id, from, live ? figures.sha256 : cycle?.firmware_sha256];
    const [curves, text] = await Promise.all([
      memory.keep("curves", [build, live && [bench.live.counters, figures, entry.progress.phase]], () =>
        from && get(from + "/curves" + (live ? `?points=${livePoints}` : ""))),
      memory.keep("code", [build, live && [entry.progress.activity, entry.progress.analysis?.activity]], async () => from ? (await call(from + "/code")).text() : "null")]);
    const range = memory.key("build") === JSON.stringify(build) ? explorer.axis.range : null;
    await memory.keep("build", build, () => this.withKey.checked = false);
    const fresh = text !== this.text || memory.key("build") !== this.build;
    if (fresh) {
      const code = JSON.parse(text);
      [this.text, this.build] = [text, memory.key("build")];
      explorer.setCode(live && !code.listing.length ? null : code);
      explorer.axis.range = range;
    }
    if (fresh || curves !== explorer.curves) {
      explorer.setCurves(curves, figures);
      if (fresh) explorer.showWorst();
      refill(this.figures, tilesOf(from && this.tiles(figures, live ? `cycle ${entry.progress.cycle}, live` : `cycle ${shown}`)));
      this.ranks.set(rankCurves(live ? [{attacker: "cpa", ranks: figures.ranks}] : cycle?.attacks, guessingEntropy));
      this.ranks.node.hidden = !this.ranks.series.length;
    }
    await memory.keep("downloads", [build, files.traces[shown]], () => this.offer(entry.id, cycle, files.traces[shown] ?? []));
  }

  // tiles takes a finished cycle or the live image, which name their figures alike.
  tiles({snr, ttest, key_bits: live, attacks}, whose) {
    const ranks = live ? Object.entries(live).filter(([name]) => name !== "oracle") :
      (attacks ?? []).filter(o => !o.bound && !o.estimated).map(o => [o.attacker, o.entropy_bits]);
    const [best] = ranks.sort((a, b) => a[1] - b[1]), t = ttest?.secret_peak || ttest?.peak;
    const tile = (title, value, note) => ({title: `${title}, ${whose}`, value: value || "–", note: value ? note : "not measured"});
    return [
      tile("Peak SNR", snr && figure(Math.max(...snr.peak)), snr?.threshold ? `as captured; threshold ${figure(snr.threshold)}` : "as captured"),
      tile("Peak |t|", t && figure(t), `${ttest?.secret_peak ? "public data aside" : "with public data"}; threshold ${figure(ttest?.threshold)}`),
      tile("Key rank", best && `${best[1].toFixed(1)} bits`, `by ${best?.[0]}`)];
  }

  offer(id, cycle, sets) {
    if (!cycle) return refill(this.downloads);
    const button = (text, path) => keyed(text, el("button", {onclick: event =>
      download(event.target, campaignPath(id, `cycles/${cycle.index}/${path()}`), `${id}-cycle-${cycle.index}-`)}, text));
    refill(this.downloads, el("span", {className: "note"}, "Download"), cycle.firmware_sha256 && button("Firmware file", () => "image"),
      ...sets.map(set => button(setTitles[set], () => `traces?set=${set}&key=${this.withKey.checked}`)),
      sets.length ? el("label", {}, this.withKey, "with keys") : el("span", {className: "note"}, "Its traces were not kept."));
  }
}
