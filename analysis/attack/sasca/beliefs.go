package sasca

import (
	"context"
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// certain is the lead, in nats, of every byte's best guess at which further traces are not worth their time.
	certain = 24
	// A trace takes milliseconds, so an attack set gets at most mostPropagated, or as many as bring enoughNats.
	mostPropagated, enoughNats = 8192, 80
)

// assess measures the network on more and more held-out traces, until the information is known
// to a fifth, or to lie under a rival's.
func (n *network) assess(heldOut []example, rival float64) (s strength) {
	var logs [16][]float32
	var truths []aes.Block
	propagators := make([]*propagator, parallel.Workers())
	for done := 0; done < len(heldOut) && (done == 0 || s.bits.Low < 0.8*s.bits.Value && s.bits.High > rival); {
		examples := heldOut[done:min(len(heldOut), max(12, 3*done))]
		scores := make([][]table, len(examples))
		parallel.For(len(examples), func(worker, i int) {
			if propagators[worker] == nil {
				propagators[worker] = n.propagator()
			}
			readings := make([]float32, len(n.positions))
			n.device.recall(readings, &examples[i], n.positions)
			text, _ := examples[i].sum(n.end.Round)
			scores[i] = make([]table, len(n.keys()))
			propagators[worker].run(text, readings, scores[i], 1)
		})
		for i := range examples {
			truths = append(truths, n.end.Round.Key(examples[i].key))
			for position := range logs {
				logs[position] = append(logs[position], scores[i][position][:]...)
			}
		}
		done += len(examples)
		s.measure(logs, truths)
	}
	for _, scores := range logs {
		s.addSpectrum(scores)
	}
	return s
}

func (n *network) opener(in *attacker.Input, s strength) func() rank.Scorer {
	limit := int(min(enoughNats/max(s.bits.Value*math.Ln2, 1e-9), mostPropagated))
	return func() rank.Scorer {
		return &believer{network: n, in: in, scale: s.scale, left: limit, scores: make([]table, len(n.keys()))}
	}
}

// believer takes traces one by one, each with what those before it say of the keys as its prior.
type believer struct {
	*network
	in     *attacker.Input
	scale  float32
	left   int
	scores []table
	// These are let go of with the last trace.
	propagator *propagator
	batch      capture.Batch
	trace      scratch
}

func (b *believer) Add(ctx context.Context, from, to int) error {
	readings := make([]float32, len(b.positions))
	for ; from < to && b.left > 0 && ctx.Err() == nil; from++ {
		if err := b.in.Attack.Read(from, 1, &b.batch); err != nil {
			return err
		}
		if b.propagator == nil {
			b.propagator = b.network.propagator()
		}
		b.device.read(readings, &b.trace, &b.batch, 0, b.positions)
		b.propagator.run(attacker.Text(&b.batch, b.end.Round).Block(0), readings, b.scores, b.scale)
		b.left--
		if b.left == 0 || !slices.ContainsFunc(b.in.Bytes, b.open) {
			b.left, b.propagator, b.batch, b.trace = 0, nil, capture.Batch{}, nil
		}
	}
	return ctx.Err()
}

// open reports whether a byte has two guesses left.
func (b *believer) open(position int) bool {
	return favourite(&b.scores[position], certain) == unknown
}

func (b *believer) Score(into *rank.Scores) {
	for _, position := range b.in.Bytes {
		for guess, v := range b.scores[position] {
			into[position][guess] = float64(v)
		}
	}
}
