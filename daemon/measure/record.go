package measure

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/ring"
	"github.com/leakloop/leakloop/capture/store"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/room"
)

const (
	ringSlots = 3
	// A slot holds enough traces for the statistics to run at speed, and few enough to keep the page lively.
	slotBytes     = 16 << 20
	slotMaxTraces = 512
)

// source resets a batch and fills it with n traces from first on, and says how many it threw away.
type source func(ctx context.Context, first, n int, into *capture.Batch) (capture.Rejected, error)

// stream is one capture on its way from a source, through the ring, to its readers.
type stream struct {
	activity string
	source   source
	layout   capture.Layout
	traces   int
	// dir is where segments go or, with discard, only their tally.
	dir     string
	discard bool
	// cut stores only the spans of each trace.
	cut bool
	// analyze sees every trace, and train what it can keep up with. Either may be nil.
	analyze, train func(*capture.Batch)
	// state, if set, is what analyze feeds. It is saved where the traces are not.
	state saveable
}

// delivery is what a slot of the ring holds.
type delivery struct {
	*capture.Batch
	rejected capture.Rejected
}

// recorded is how a stream ended.
type recorded struct {
	capture.Tally
	// recaptured says that damaged segments were set aside.
	recaptured bool
}

// record runs a stream to its end. What its folder has of it is not captured again.
func (s *Station) record(ctx context.Context, flow stream) (r recorded, err error) {
	s.Display.Enter(result.Capture, flow.activity)
	if flow.discard {
		if flow.state != nil {
			r.Tally = flow.restore()
		}
		if r.Tally, err = s.pump(ctx, flow, r.Tally, nil); err != nil {
			return r, err
		}
		return r, store.NoteDropped(flow.dir, r.Tally)
	}
	segments, err := store.Open(flow.dir, store.Options{Replay: func(b *capture.Batch) error {
		if !b.Equal(flow.layout) {
			return errs.BadInputf("%s was captured with another window or scope set-up: restore the bench's "+
				"settings, or use a new folder", flow.dir)
		}
		if flow.analyze != nil {
			flow.analyze(b)
		}
		return ctx.Err()
	}})
	if err != nil {
		return r, err
	}
	if aside := segments.SetAside(); aside != nil {
		s.Log.Warn(aside.String())
		r.recaptured = true
	}
	r.Tally, err = s.pump(ctx, flow, segments.Tally(), segments)
	return r, errors.Join(err, segments.Close())
}

func slotTraces(layout capture.Layout) int {
	return max(1, min(slotBytes/tracefile.TraceBytes(layout), slotMaxTraces))
}

// pump captures what tally lacks. The readers drain the ring however the producer ends, so nothing captured is lost.
func (s *Station) pump(
	ctx context.Context, flow stream, tally capture.Tally, segments *store.Writer,
) (capture.Tally, error) {
	perSlot := min(slotTraces(flow.layout), flow.traces)
	buffer := ring.New(ringSlots, func() *delivery { return &delivery{Batch: capture.NewBatch(flow.layout, perSlot)} })
	postFill := func(live *result.Live) { live.RingTraces = buffer.Backlog() * perSlot }
	s.Display.Count(tally.Stored, flow.traces)
	s.Display.Update(func(live *result.Live) { live.RingCapacity = ringSlots * perSlot })
	defer s.Display.Update(func(live *result.Live) { live.RingTraces = 0 })

	group, ctx := errgroup.WithContext(ctx)
	var readers sync.WaitGroup
	forStore, forStatistics := buffer.Reader(), buffer.Reader()
	if flow.train != nil {
		forTraining := buffer.Sampler()
		readers.Go(func() { drain(forTraining, flow.train) })
	}
	before := tally
	group.Go(func() error { return s.analyze(forStatistics, flow, before, postFill) })
	group.Go(func() error {
		for d := forStore.Next(); d != nil; d = forStore.Next() {
			if segments == nil {
				continue
			}
			if err := errors.Join(segments.Append(d.Batch, d.rejected), room.CheckDisk(flow.dir)); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		defer buffer.Close()
		for tally.Stored < flow.traces {
			waiting := s.Clock.Now()
			d, err := buffer.Claim(ctx)
			if err != nil {
				return err
			}
			blocked := s.Clock.Now().Sub(waiting)
			d.rejected, err = flow.source(ctx, tally.Stored, min(perSlot, flow.traces-tally.Stored), d.Batch)
			if err != nil {
				d.Reset(flow.layout, 0) // the rejections still count
			}
			added := d.Tally()
			added.Add(d.rejected.Tally())
			tally.Add(added)
			buffer.Publish()
			s.Display.Update(func(live *result.Live) {
				live.Counters.Traces.Add(added)
				live.Counters.RingBlocked += blocked
				if added.Stored > 0 {
					live.Counters.LastTrace = s.Clock.Now()
				}
				postFill(live)
			})
			// Against the whole capture, so that one clipped trace among the first few does not end it.
			if err == nil && s.tooClipped(tally.Clipped, flow.traces) && s.WiderRange() > 0 {
				err = ErrClipping
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	readers.Wait()
	return tally, err
}

// analyze feeds a stream's statistics, which have seen the traces of tally, and saves them now and then if need be.
func (s *Station) analyze(
	reader *ring.Reader[delivery], flow stream, tally capture.Tally, show func(*result.Live),
) error {
	saves, saved := flow.discard && flow.state != nil, s.Clock.Now()
	for d := reader.Next(); d != nil; d = reader.Next() {
		if flow.analyze != nil && d.Len() > 0 {
			flow.analyze(d.Batch)
		}
		tally.Add(d.Tally())
		tally.Add(d.rejected.Tally())
		s.Display.Count(tally.Stored, flow.traces)
		s.Display.Update(func(live *result.Live) {
			live.Counters.Analyzed += d.Len()
			show(live)
		})
		if now := s.Clock.Now(); saves && now.Sub(saved) > checkpointInterval {
			if err := flow.save(tally); err != nil {
				return err
			}
			saved = now
		}
	}
	if !saves {
		return nil
	}
	return flow.save(tally)
}

func drain(reader *ring.Reader[delivery], use func(*capture.Batch)) {
	for d := reader.Next(); d != nil; d = reader.Next() {
		if d.Len() > 0 {
			use(d.Batch)
		}
	}
}
