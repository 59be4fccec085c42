package result

import (
	"sync"
	"time"

	"github.com/leakloop/leakloop/capture"
)

// BenchTime is the wall time for which a campaign has held the bench, over all its runs, and the part of it in which
// nothing was flashed or captured. Like a summary's dates it differs from run to run, so no result depends on it.
type BenchTime struct {
	Seconds     float64 `json:"seconds"`
	IdleSeconds float64 `json:"idle_seconds"`
	IdleShare   float64 `json:"idle_share"`
}

// Meter keeps a BenchTime. It may be read while the instruments work.
type Meter struct {
	clock capture.Clock

	mu      sync.Mutex
	total   BenchTime
	counted time.Time // up to which total goes
	busy    bool
}

// NewMeter goes on from the time of earlier runs, which may be nil, with the instruments idle.
func NewMeter(clock capture.Clock, earlier *BenchTime) *Meter {
	m := &Meter{clock: clock, counted: clock.Now()}
	if earlier != nil {
		m.total = *earlier
	}
	return m
}

// Busy counts the instruments as working until the function that it returns is called.
func (m *Meter) Busy() (done func()) {
	m.set(true)
	return func() { m.set(false) }
}

func (m *Meter) set(busy bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count()
	m.busy = busy
}

// Read returns the time up to now.
func (m *Meter) Read() *BenchTime {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count()
	return new(m.total)
}

func (m *Meter) count() {
	now := m.clock.Now()
	passed := now.Sub(m.counted).Seconds()
	m.counted = now
	m.total.Seconds += passed
	if !m.busy {
		m.total.IdleSeconds += passed
	}
	if m.total.Seconds > 0 {
		m.total.IdleShare = m.total.IdleSeconds / m.total.Seconds
	}
}
