package measure

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/leakloop/leakloop/capture"
)

// CheckpointFile holds the statistics of a capture whose traces are not stored, so that it can be resumed.
// It is of no use once its cycle or the verdict is on record.
const CheckpointFile = "statistics.checkpoint"

// checkpointInterval is the most work that a crash loses.
const checkpointInterval = time.Minute

// saveable statistics are left as they were by a failed UnmarshalBinary.
type saveable interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

type checkpoint struct {
	Tally      capture.Tally
	Statistics []byte
}

func (flow *stream) save(tally capture.Tally) error {
	statistics, err := flow.state.MarshalBinary()
	var data bytes.Buffer
	err = errors.Join(err, gob.NewEncoder(&data).Encode(checkpoint{tally, statistics}), os.MkdirAll(flow.dir, 0o750))
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(flow.dir, CheckpointFile), data.Bytes(), 0o640)
}

// restore returns the traces that a checkpoint accounts for. Without a sound one the capture starts over.
func (flow *stream) restore() capture.Tally {
	var saved checkpoint
	data, err := os.ReadFile(filepath.Join(flow.dir, CheckpointFile))
	if err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&saved) != nil ||
		flow.state.UnmarshalBinary(saved.Statistics) != nil {
		return capture.Tally{}
	}
	return saved.Tally
}
