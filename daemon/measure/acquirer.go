package measure

import (
	"context"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// meteredAcquirer counts the time that is spent on the instruments, and nothing around it.
type meteredAcquirer struct {
	*capture.Acquirer
	meter *result.Meter
}

func (a meteredAcquirer) Prepare(ctx context.Context, job *capture.Job, w capture.Window) (capture.Layout, error) {
	defer a.meter.Busy()()
	return a.Acquirer.Prepare(ctx, job, w)
}

func (a meteredAcquirer) Acquire(
	ctx context.Context, job *capture.Job, first, n int, into *capture.Batch,
) (capture.Rejected, error) {
	defer a.meter.Busy()()
	return a.Acquirer.Acquire(ctx, job, first, n, into)
}

func (a meteredAcquirer) PickRange(ctx context.Context, job *capture.Job, window time.Duration) (float64, error) {
	defer a.meter.Busy()()
	return a.Acquirer.PickRange(ctx, job, window)
}
