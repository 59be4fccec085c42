package daemon

import (
	"errors"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/serialport"
)

// reservation holds a real bench's lock, which is its serial port, between campaigns.
// A simulated or replayed bench is nobody else's to take.
type reservation struct {
	bench drivers.Settings
	port  *serialport.Port
}

// hold takes the lock, or makes sure of it. Its one error is another process having
// the bench: an unplugged bench is for the next campaign to report.
func (r *reservation) hold() (err error) {
	switch {
	case r.bench.Kind != drivers.PicoScope:
	case r.port != nil:
		err = r.port.Reopen()
	default:
		if r.port, err = serialport.Open(r.bench.Port); err == nil {
			// Opening raises the modem lines, which would keep the target in reset.
			_, err = serialport.NewResetter(r.port, capture.WallClock{}, r.bench.Reset)
		}
		if err != nil {
			r.release()
		}
	}
	if errors.Is(err, serialport.ErrBusy) {
		return err
	}
	return nil
}

func (r *reservation) release() {
	if r.port != nil {
		r.port.Close()
		r.port = nil
	}
}
