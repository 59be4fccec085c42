package report

import (
	"fmt"
	"time"

	"github.com/leakloop/leakloop/daemon/result"
)

// Doing says what a running campaign is at, and how long that will take.
func Doing(p *result.Progress) string {
	line := fmt.Sprintf("%s: %s", p.Phase, p.Activity)
	if p.Total > 0 {
		line += fmt.Sprintf(", %s of %s", Number(p.Done), Number(p.Total))
	} else if p.Share > 0 {
		line += fmt.Sprintf(", %.0f%%", 100*p.Share)
	}
	if p.SecondsLeft > 0 {
		line += fmt.Sprintf(", %v left", time.Duration(p.SecondsLeft)*time.Second)
	}
	if a := p.Analysis; a != nil {
		line += fmt.Sprintf("; %s: %s", a.Phase, a.Activity)
	}
	return line
}

// Idleness says how long a campaign has held the bench, and how much of that the instruments waited.
func Idleness(t *result.BenchTime) string {
	held := time.Duration(t.Seconds * float64(time.Second)).Round(time.Second)
	return fmt.Sprintf("The instruments were idle for %.0f%% of %v.", 100*t.IdleShare, max(held, time.Second))
}
