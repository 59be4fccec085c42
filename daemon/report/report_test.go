package report_test

import (
	"fmt"
	"html"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/report/reporttest"
	"github.com/leakloop/leakloop/daemon/result"
)

// write returns the report's file, and the words that a reader without scripts sees.
func write(t *testing.T, s *result.Summary, longCall int) (file, words string) {
	t.Helper()
	folder := result.Folder(t.TempDir())
	if err := os.MkdirAll(folder.CycleDir(3)+"/segments/000000", 0o750); err != nil {
		t.Fatal(err)
	}
	reporttest.Write(t, folder, s, longCall)
	data, err := os.ReadFile(folder.ReportPath())
	if err != nil {
		t.Fatal(err)
	}
	_, body, _ := strings.Cut(string(data), "<main>")
	body, _, _ = strings.Cut(body, "</main>")
	body = html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " "))
	return string(data), strings.Join(strings.Fields(body), " ")
}

func wantAll(t *testing.T, words string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(words, want) {
			t.Errorf("the report lacks %q:\n%s", want, words)
		}
	}
}

const shortCall = reporttest.ShortCall

func TestReportHoldsWhatAnEvaluatorExpects(t *testing.T) {
	s := reporttest.Summary(result.Withstood)
	s.Name, s.Warnings = reporttest.Markup, []string{reporttest.Markup}
	file, words := write(t, s, shortCall)
	if first := regexp.MustCompile(`<p>([^<]*)`).FindStringSubmatch(file)[1]; first != report.Headline(s) {
		t.Errorf("the report opens with %q", first)
	}
	wantAll(t, words, slices.Concat(s.Verdict.Statement, s.Verdict.Caveats, s.Verdict.NotAttacked)...)
	wantAll(t, words, "simulated bench", "Next "+s.Verdict.Next, "untouched 50 by the cpa", "≈ 24,000 estimated", "Estimated gain, median key byte 480×",
		"42,000 7.64 times", "24,000 (estimated) template, fresh 0.00028 0.00011 to 0.00074", "2 shares >600 –",
		"17 50 >6,000 1 100% 0.0 6,000 3 sets", "profiled on 4,321 traces; accuracy 62.5% >6,000 >6,000 >6,000 128 0% 101.0",
		"leaks at order 3 7,000 3.1 public 99 3.5 3.6 3.7 3.8 2,048 pairs 9.5 512 triples 4.75 1% in 5,000 tests 0.128 σ",
		"measured on other benches", "handle public data", "real silicon", "7.3728 MHz", "125 MS/s", "scope model", "gcc 12 -Os", "feedbeef",
		"18446744073709551615", "4,017 captured, 4,005 used, 12 rejected", "shifts undone",
		"leakloop verify . leakloop analyze snr cycles/003 leakloop attack cycles/003 --with cpa,template leakloop report .", reporttest.Markup)
	if strings.Contains(file, "<img") || strings.Count(file, "</script>") != 2 {
		t.Error("a user's text became markup")
	}
	if link := regexp.MustCompile(`https?://|\ssrc="`).FindString(file); link != "" {
		t.Errorf("the report refers to something outside it: %s", link)
	}
}

func TestABuildThatFellShortSaysSo(t *testing.T) {
	s := reporttest.Summary(result.Withstood)
	s.Cycles[2].Confirmation = &result.Finding{Best: &result.Need{Attacker: "sasca", Traces: new(1993), Low: 975}}
	_, words := write(t, s, shortCall)
	wantAll(t, words, "fell short of the target on fresh traces, which allow a count as low as 975 1,993 sasca, fresh")
}

func TestNoGainIsShownWhereTheWordsDenyIt(t *testing.T) {
	for _, outcome := range []result.Outcome{result.Broken, result.Inconclusive} {
		_, words := write(t, reporttest.Summary(outcome), shortCall)
		wantAll(t, words, "No gain was shown", "none shown")
		if gain := regexp.MustCompile(`Gain, median|\b(2|12|6)×`).FindString(words); gain != "" {
			t.Errorf("%s: the report shows %q", outcome, gain)
		}
	}
}

func TestTheLadderFlattersNoBuild(t *testing.T) {
	s := reporttest.Summary(result.Broken)
	s.Verdict.Best = &result.Need{Traces: new(7), Low: 5}
	s.Cycles[len(s.Cycles)-1].Confirmation = &result.Finding{Best: &result.Need{Traces: new(900), Low: 500}}
	var got []string
	for _, r := range report.NewOverview(s).Ladder.Rungs {
		got = append(got, strings.TrimSpace(fmt.Sprint(r.CPUCycles, " ", r.Traces, " ", r.Basis, " ", r.Outcome)))
	}
	want := []string{"5500 50 measured", "7000 7 measured broken", "21000 300 lower_bound", "42000 900 measured",
		"53072 120 published", "53072 2000 published"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestReportOfLessThanAWholeCampaign(t *testing.T) {
	for want, change := range map[string]func(*result.Summary){
		"is queued, with 0 of at most 2":    func(s *result.Summary) { *s = result.Summary{State: result.Queued, Planned: 2} },
		"Cycle 3, on the cycle's own":       func(s *result.Summary) { s.State, s.Verdict = result.Paused, nil },
		"Cause disk full The figures":       func(s *result.Summary) { s.State, s.Cause, s.Verdict = result.Paused, "disk full", nil },
		"Failed after its verdict: no link": func(s *result.Summary) { s.State, s.Cause = result.Failed, "no link" },
		"Next Mend the cause and start":     func(s *result.Summary) { s.State, s.Cycles, s.Verdict = result.Failed, nil, nil },
		"Estimated gain against":            func(s *result.Summary) { s.Verdict.SearchGain = &rank.Gain{Ratio: 2} },
		"not an attack that was run":        func(s *result.Summary) { s.Verdict.Attacks[0].Estimated = true },
		"As recorded.":                      func(s *result.Summary) { s.Bench, s.Cycles, s.Verdict = "replay", []result.Cycle{{Shares: 2}}, nil },
		"Leaking instructions, untouched 1": func(s *result.Summary) {
			v := s.Verdict
			v.Finding = result.Finding{Outcome: result.Inconclusive, Reasons: []result.Reason{result.NoAttackModel}}
			v.Gain, v.BaselineBest, v.Attacks = nil, nil, nil
			for i := range s.Cycles {
				s.Cycles[i].Best, s.Cycles[i].Attacks = nil, nil
			}
		},
	} {
		s := reporttest.Summary(result.Withstood)
		change(s)
		_, words := write(t, s, shortCall)
		wantAll(t, words, want)
	}
}

func TestWithoutATTestNoTIsShown(t *testing.T) {
	s := reporttest.Summary(result.Inconclusive)
	s.Verdict.TTests = nil
	for i := range s.Cycles {
		s.Cycles[i].TTest = nil
	}
	if file, words := write(t, s, shortCall); strings.Contains(file, `data-label="First-order`) || !strings.Contains(words, "no t-test was run") {
		t.Error(words)
	}
}

func TestDamagedCurvesCostOnlyThemselves(t *testing.T) {
	folder, s := result.Folder(t.TempDir()), reporttest.Summary(result.Broken)
	reporttest.Write(t, folder, s, shortCall)
	if err := os.Truncate(folder.DetailPath(1), 100); err != nil {
		t.Fatal(err)
	}
	if page, err := report.Render(folder, s); err != nil || !strings.Contains(string(page), "cycle 1 are left out") {
		t.Errorf("got %v", err)
	}
}

func TestLongCampaignStaysSmall(t *testing.T) {
	s := reporttest.Summary(result.Withstood)
	for i := len(s.Cycles); i < 200; i++ {
		s.Cycles = append(s.Cycles, s.Cycles[0])
		s.Cycles[i].Index = i
	}
	if file, _ := write(t, s, 200_000); len(file) > 4<<20 {
		t.Errorf("the report takes %d bytes", len(file))
	}
}
