package report

import (
	"cmp"
	"html/template"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/web/view"
)

// page is what the template reads.
type page struct {
	*result.Summary
	*Overview
	view.Assets
	Policy   string
	Featured []*result.Cycle
	Tally    capture.Tally
	// Missing lists the cycles whose detail.json cannot be read.
	Missing []int
	// Commands recompute the figures.
	Commands []string
	Data     data
}

func newPage(s *result.Summary) *page {
	p := &page{Summary: s, Overview: NewOverview(s), Assets: Assets(), Featured: featured(s)}
	p.Policy = view.Policy(p.Assets)
	if s.Verdict != nil {
		p.Tally = s.Verdict.Tally
	}
	for i := range s.Cycles {
		p.Tally.Add(s.Cycles[i].Tally)
	}
	return p
}

func functions() template.FuncMap {
	return template.FuncMap{
		"count": Number, "figure": Figure, "join": strings.Join, "leaks": leaksTable, "idleness": Idleness,
		"megahertz": func(hz float64) string { return strconv.FormatFloat(hz/1e6, 'g', 6, 64) },
		"inverse":   func(v float64) float64 { return 1 / v },
		"date":      func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") },
	}
}

// commands lists those that recompute the featured figures, from the sets of traces that the folder has kept.
func commands(folder result.Folder, s *result.Summary) []string {
	lines, replay := []string{"leakloop verify ."}, s.Bench == "replay"
	kept := func(dir, set string) bool {
		segments, _ := tracefile.SegmentNumbers(filepath.Join(string(folder), dir, set))
		return len(segments) > 0
	}
	add := func(applies bool, words ...string) {
		if applies {
			lines = append(lines, "leakloop "+strings.Join(words, ""))
		}
	}
	attacks := func(dir string, outcomes []rank.Outcome) {
		names := repeatable(outcomes)
		add(names != "" && (replay || kept(dir, "segments")),
			"attack ", dir, when(kept(dir, "profiling"), " --profile "+dir+"/profiling"), " --with ", names)
	}
	for _, c := range featured(s) {
		dir := cmp.Or(when(replay, "RECORDING"), result.Folder(".").CycleDir(c.Index))
		add(len(c.Attacks) > 0 && (replay || kept(dir, "segments")), "analyze snr ", dir)
		add(kept(dir, "tvla"), "analyze ttest ", dir, "/tvla")
		attacks(dir, c.Attacks)
	}
	if v := s.Verdict; v != nil {
		attacks("verdict/baseline", v.Baseline)
		attacks("verdict/chosen", v.Attacks)
	}
	return append(lines, "leakloop report .")
}

// repeatable lists the attackers that leakloop attack can run again: those that need nothing but the traces.
func repeatable(outcomes []rank.Outcome) string {
	var names []string
	for _, o := range outcomes {
		traits, err := attack.Traits(o.Attacker)
		if err == nil && !traits.Bound && !traits.Replay {
			names = append(names, string(o.Attacker))
		}
	}
	return strings.Join(names, ",")
}
