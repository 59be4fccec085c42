const {summary, shown} = JSON.parse($("data").textContent);
const cycleOf = index => summary.cycles.find(cycle => cycle.index === index);

if ($("ranks")) {
  const verdict = summary.verdict, fresh = verdict?.attacks?.length;
  const latest = summary.cycles.at(-1);
  const outcomes = fresh ? verdict.attacks : latest.attacks;
  const baseline = (fresh ? verdict.cycle : latest.index) === 0 ? null : fresh ? verdict.baseline_attacks : summary.cycles[0].attacks;
  rankFigures($("ranks"))(outcomes, baseline);
  if ($("learning")) learningFigure($("learning"))(outcomes, baseline);
}

if ($("cost")) {
  costFigure($("cost"))(summary);
  disclosureFigure($("cost"))(summary);
}

if ($("growth")) {
  growthFigure($("growth"))([...shown.map(({cycle}) => [`cycle ${cycle}`, cycleOf(cycle).ttest]),
    ...(summary.verdict?.ttests ?? []).map((test, i) => [`verdict, input ${i + 1}`, test])]);
}

if (shown.length) {
  const explorer = new Explorer($("explorer")), choice = $("cycle");
  options(choice, shown.map(({cycle}, i) => [i, `Cycle ${cycle}: ${cycleOf(cycle).plan || cycleOf(cycle).defence}`]));
  choice.value = Math.max(0, shown.findIndex(({cycle}) => cycle === (summary.verdict?.cycle ?? summary.cycles.at(-1).index)));
  choice.onchange = () => {
    const {cycle, curves, code} = shown[choice.value];
    explorer.setCode(code);
    explorer.setCurves(curves, cycleOf(cycle), cycle === shown[0].cycle ? null : {name: `cycle ${shown[0].cycle}`, curves: shown[0].curves});
    explorer.showWorst();
  };
  choice.onchange();
}
