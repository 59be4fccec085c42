package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

// maxWaiting bounds the campaigns that have not ended.
const maxWaiting = 1000

// item is a campaign that the queue knows. The queue's mutex guards all but its folder.
type item struct {
	folder result.Folder
	order  order
	entry  api.Entry
	// interrupt ends the campaign's turn on the bench, and left is closed when it has. Both are nil outside a turn.
	interrupt context.CancelCauseFunc
	left      chan struct{}
}

// queue is the campaigns of a state folder, one folder each. Every change is on disk before it is acknowledged.
type queue struct {
	dir     string
	display *result.Display
	logger  *slog.Logger
	wake    chan struct{}

	mu       sync.Mutex
	items    []*item // by Sequence
	revision string
}

func openQueue(dir string, display *result.Display, logger *slog.Logger) (*queue, error) {
	q := &queue{dir: dir, display: display, logger: logger, wake: make(chan struct{}, 1), revision: rand.Text()}
	folders, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	now := readKernel()
	for _, folder := range folders {
		path := filepath.Join(dir, folder.Name())
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			continue
		}
		it := &item{folder: result.Folder(path), order: readOrder(path)}
		it.entry = api.Entry{ID: folder.Name(), Created: it.order.Created}
		if err := q.inquest(it, now); err != nil {
			logger.Error("record a crash", "id", it.entry.ID, "error", err)
		}
		q.items = append(q.items, it)
	}
	slices.SortStableFunc(q.items, func(a, b *item) int { return a.order.Sequence - b.order.Sequence })
	for _, it := range q.items {
		q.settle(it, nil)
	}
	return q, nil
}

// settle works out the state of a campaign that is off the bench, and records it. Fault, if not nil,
// is why its last turn ended unasked. That pauses it, unless it has recorded its own end.
func (q *queue) settle(it *item, fault error) {
	defer q.changed()
	s, err := it.folder.ReadSummary()
	if err != nil {
		it.entry.State, it.entry.Cause = result.Failed, err.Error()
		return
	}
	stored := api.Entry{State: s.State, Cause: s.Cause}
	switch {
	case stored.Final():
	case it.order.Wanted == result.Stopped:
		s.State, s.Cause, s.Finished = result.Stopped, campaign.ErrStopped.Error(), time.Now()
	case it.order.Wanted == result.Paused:
		s.State, s.Cause = result.Paused, cmp.Or(it.order.Hold, api.PausedOnRequest)
	case fault != nil:
		s.State, s.Cause = result.Paused, fault.Error()
	default:
		s.State, s.Cause = result.Queued, ""
	}
	if s.State != stored.State || s.Cause != stored.Cause {
		// On a full disk this fails, and the entry alone carries the state.
		if err := restate(it.folder, s); err != nil {
			q.logger.Error("record a campaign's state", "id", it.entry.ID, "error", err)
		}
	}
	e := &it.entry
	e.Name, e.State, e.Cause, e.Missed = s.Name, s.State, s.Cause, s.Missed()
	e.Cycles, e.Planned = len(s.Cycles), s.Planned
	if e.Created.IsZero() {
		e.Created = s.Started
	}
	if s.Verdict != nil {
		e.Outcome = s.Verdict.Outcome
	}
	q.display.Update(func(live *result.Live) {
		if live.Summary != nil && live.Summary.ID == s.ID || live.Summary == nil && s.State == result.Paused {
			live.Summary = s
		}
	})
}

// restate stores a campaign's new state. A summary of an older format is left as it
// is, since writing it would drop what today's lacks; the order gives its state at each start.
func restate(folder result.Folder, s *result.Summary) (err error) {
	if _, absent := os.Stat(folder.ReportPath()); absent == nil || len(s.Cycles) > 0 {
		err = report.Write(folder, s)
	}
	if s.Format < result.Format {
		return err
	}
	return errors.Join(err, folder.WriteSummary(s))
}

func (q *queue) changed() {
	q.revision = rand.Text()
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// repeated returns the campaign that an earlier request with this key started, if one did.
func (q *queue) repeated(o order) (*item, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if o.IdempotencyKey == "" || it.order.IdempotencyKey != o.IdempotencyKey {
			continue
		}
		if it.order.Digest != o.Digest {
			return nil, refuse(http.StatusConflict,
				"this idempotency key started campaign %s, with other settings or files: use a new key", it.entry.ID)
		}
		return it, nil
	}
	return nil, nil
}

// add moves a staged folder to the end of the queue. Calls must not overlap.
func (q *queue) add(staged string, o order, s result.Summary) (*item, error) {
	q.mu.Lock()
	waiting := 0
	for _, it := range q.items {
		o.Sequence = it.order.Sequence + 1
		if !it.entry.Final() {
			waiting++
		}
	}
	q.mu.Unlock()
	if waiting >= maxWaiting {
		return nil, refuse(http.StatusTooManyRequests, "%d campaigns are waiting already: stop some, or try later",
			waiting)
	}
	o.Created, o.Wanted = time.Now().UTC(), result.Running
	s.Format, s.State, s.Cycles = result.Format, result.Queued, []result.Cycle{}
	s.ID = o.Created.Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	it := &item{
		folder: result.Folder(filepath.Join(q.dir, s.ID)),
		order:  o,
		entry:  api.Entry{ID: s.ID, Created: o.Created},
	}
	if err := errors.Join(result.Folder(staged).WriteSummary(&s), o.write(staged), syncTree(staged)); err != nil {
		return nil, err
	}
	if err := os.Rename(staged, string(it.folder)); err != nil {
		return nil, err
	}
	err := tracefile.Sync(q.dir)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, it)
	q.settle(it, nil)
	q.logger.Info("campaign queued", "id", s.ID)
	return it, err
}

func (q *queue) find(id string) (*item, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if it.entry.ID == id {
			return it, nil
		}
	}
	return nil, refuse(http.StatusNotFound, "there is no such campaign: leakloop status lists them")
}

// want records that a campaign should be Running, Paused or Stopped. For the
// last two it waits until the campaign has left the bench, or ctx ends.
func (q *queue) want(ctx context.Context, it *item, wanted result.State) error {
	left, err := q.record(it, wanted)
	if left == nil {
		return err
	}
	select {
	case <-left:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *queue) record(it *item, wanted result.State) (left chan struct{}, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case it.entry.State == result.Stopped && wanted == result.Stopped:
		return nil, nil
	case it.entry.Final():
		return nil, refuse(http.StatusConflict, "campaign %s has ended (%s): start a new one", it.entry.ID,
			it.entry.State)
	case it.order.Wanted == result.Stopped && wanted != result.Stopped:
		return nil, refuse(http.StatusConflict, "campaign %s is stopping: start a new one", it.entry.ID)
	}
	if o := it.order; o.Wanted != wanted {
		o.Wanted, o.Hold = wanted, ""
		if err := o.write(string(it.folder)); err != nil {
			return nil, err
		}
		it.order = o
	}
	switch {
	case it.interrupt == nil:
		q.settle(it, nil)
		return nil, nil
	case wanted == result.Running:
		return nil, nil
	case wanted == result.Stopped:
		it.interrupt(campaign.ErrStopped)
	default:
		it.interrupt(nil)
	}
	return it.left, nil
}

// turn gives the oldest queued campaign to execute, and reports whether there was one.
func (q *queue) turn(
	ctx context.Context, execute func(ctx context.Context, id string, folder result.Folder) error,
) bool {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	q.mu.Lock()
	i := slices.IndexFunc(q.items, func(it *item) bool { return it.entry.State == result.Queued })
	if i < 0 {
		q.mu.Unlock()
		return false
	}
	it := q.items[i]
	id := it.entry.ID
	it.entry.State, it.interrupt, it.left = result.Running, interrupt, make(chan struct{})
	q.changed()
	q.mu.Unlock()

	fault := execute(ctx, id, it.folder)
	if ctx.Err() != nil {
		fault = nil
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.settle(it, fault)
	q.logger.Info("campaign left the bench", "id", id, "state", it.entry.State, "cause", it.entry.Cause)
	close(it.left)
	it.interrupt, it.left = nil, nil
	return true
}

// describe returns a campaign's entry with its progress. The caller holds the mutex.
func (q *queue) describe(it *item) api.Entry {
	e := it.entry
	if e.State != result.Running {
		return e
	}
	if live := q.display.Live(); live.Summary != nil && live.Summary.ID == e.ID {
		e.Cycles = len(live.Summary.Cycles)
		e.Progress = &live.Progress
	}
	return e
}

func (q *queue) entry(it *item) api.Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.describe(it)
}

func (q *queue) list() api.List {
	q.mu.Lock()
	defer q.mu.Unlock()
	entries := make([]api.Entry, len(q.items))
	for i, it := range q.items {
		entries[i] = q.describe(it)
	}
	return api.List{Campaigns: entries}
}

// running returns the campaign on the bench, or nil, and the queue's revision.
func (q *queue) running() (*api.Entry, string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if it.entry.State == result.Running {
			return new(q.describe(it)), q.revision
		}
	}
	return nil, q.revision
}

// summary returns a campaign's summary in the state that the queue gives it.
func (q *queue) summary(it *item) (*result.Summary, error) {
	// The entry comes first, so that a final state never goes with an earlier summary.
	e := q.entry(it)
	latest := q.display.Live().Summary // it is ahead of the file while the campaign runs
	if e.State != result.Running || latest == nil || latest.ID != e.ID {
		var err error
		if latest, err = it.folder.ReadSummary(); err != nil {
			return nil, err
		}
	}
	s := *latest
	s.ID, s.State, s.Cause = e.ID, e.State, e.Cause
	if e.Progress != nil {
		s.BenchTime = e.Progress.BenchTime
	}
	return &s, nil
}
