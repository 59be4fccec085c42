package sasca

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// estimateError is how far an estimated count may lie from that of an attack, as a factor. A count that
// is the best of two ends and of two attack sets can be little over half of the usual one.
const estimateError = 2.5

// strength is how well a method does on held-out traces.
type strength struct {
	bits   model.Interval // perceived information of a trace on the median byte
	shares [16]float64    // of each byte, as a multiple of the median's
	// spectrum is the power of the scores at each Walsh function of the guess. It says how alike wrong guesses score.
	spectrum [256]float64
	scale    float32 // turns scores into log-likelihoods
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (s *strength) setShares(information [16]float64) {
	for position, v := range information {
		s.shares[position] = max(v, 0) / max(median(information[:]), 1e-300)
	}
}

// addSpectrum takes in one byte's scores, 256 for each trace, and returns their variance.
func (s *strength) addSpectrum(scores []float32) (variance float64) {
	h, n := newHadamard(), float64(len(scores)/256)
	var sums, squares [256]float64
	for row := range slices.Chunk(scores, 256) {
		walsh := [256]float32(row)
		h.transform(&walsh)
		for i, v := range walsh {
			sums[i], squares[i] = sums[i]+float64(v), squares[i]+float64(v)*float64(v)
		}
	}
	for i := 1; i < 256 && n > 1; i++ {
		power := max(squares[i]-sums[i]*sums[i]/n, 0) / (n - 1) / (256 * 256)
		s.spectrum[i], variance = s.spectrum[i]+power, variance+power
	}
	return variance
}

// measure averages the perceived information directly, at the scale that gives the most.
// Logs has each byte's scores, 256 for each trace.
func (s *strength) measure(logs [16][]float32, truths []aes.Block) {
	at := func(scale float32, step int) (all model.Mean, bytes [16]model.Mean) {
		var row [256]float32
		for i := 0; i < len(truths); i += step {
			mean := 0.0
			for position := range logs {
				kernel.Scale(row[:], logs[position][i*256:], scale)
				bits := model.Perceived(row[:], int(truths[i][position]))
				bytes[position].Add(bits)
				mean += bits / 16
			}
			all.Add(mean) // the bytes of one trace are not independent
		}
		return all, bytes
	}
	rough := func(scale float32) float64 {
		all, _ := at(scale, max(1, len(truths)/128))
		return all.Interval().Value
	}
	s.scale = 0.5
	most := rough(s.scale)
	for _, step := range []float32{math.Sqrt2, 1 / math.Sqrt2} {
		for scale := s.scale * step; scale > 1.0/256 && scale < 32; scale *= step {
			// Past certainty a higher scale gains nothing, and risks much.
			bits := rough(scale)
			if bits < most+1e-3*math.Abs(most) {
				break
			}
			s.scale, most = scale, bits
		}
	}
	all, bytes := at(s.scale, 1)
	bits := all.Interval()
	// The bytes' figures are drawn toward their mean, by as much of their spread as chance explains.
	var spread, chance float64
	for _, b := range bytes {
		own := b.Interval()
		apart, deviation := own.Value-bits.Value, (own.High-own.Value)/1.96
		spread, chance = spread+apart*apart/15, chance+deviation*deviation/16
	}
	var each [16]float64
	for position, b := range bytes {
		each[position] = bits.Value + (b.Interval().Value-bits.Value)*max(0, 1-chance/max(spread, 1e-300))
	}
	s.setShares(each)
	shift := median(each[:]) - bits.Value
	s.bits = model.Interval{Value: bits.Value + shift, Low: bits.Low + shift, High: min(bits.High+shift, 8)}
}

// estimate returns the traces that an attack would need. Limit is the information after unlimited profiling.
func (s *strength) estimate(limit float64, random *rand.Rand) *rank.Estimate {
	medianByte, wholeKey := s.needs(random)
	span := func(nats float64) rank.Range {
		count := func(bits, factor float64) *int {
			if bits <= 0 || math.IsInf(nats, 1) {
				return nil
			}
			return new(int(min(math.Ceil(factor*nats/(bits*math.Ln2)), 1e15)))
		}
		r := rank.Range{Low: 1, High: count(s.bits.Low, estimateError)}
		if s.bits.Low > 0 {
			r.Traces = count(s.bits.Value, 1)
		}
		if low := count(limit, 1.0/estimateError); low != nil && r.Traces != nil {
			r.Low = *low
		}
		return r
	}
	return &rank.Estimate{MedianByte: span(medianByte), WholeKey: span(wholeKey)}
}

// needs returns the information on the median byte, in nats over all traces, from which that byte and the
// whole key stay found. It attacks Gaussian scores with the measured spectrum, as sums over many traces are.
func (s *strength) needs(random *rand.Rand) (medianByte, wholeKey float64) {
	// The judge's attack sets are two to four times as long as the count.
	const sets, first, last, growth, horizon = 12, 0.5, 80, 1.12, 3
	total, h := floats.Sum(s.spectrum[:]), newHadamard()
	if total <= 0 {
		return math.Inf(1), math.Inf(1)
	}
	var bytes, keys []float64
	for range sets {
		var scores rank.Scores
		found := slices.Repeat([]float64{math.Inf(1)}, 17) // the last is the key's
		note := func(secret int, holds bool, nats float64) {
			if !holds {
				found[secret] = math.Inf(1)
			}
			if holds && math.IsInf(found[secret], 1) {
				found[secret] = nats / math.Sqrt(growth)
			}
		}
		end := func() float64 { return min(last, horizon*max(median(found[:16]), found[16])) }
		for before, nats := 0.0, first; nats < end(); before, nats = nats, nats*growth {
			for position := range scores {
				var step [256]float32
				for i, power := range s.spectrum {
					variance := 2 * (nats - before) * s.shares[position] * power / total
					step[i] = float32(variance + math.Sqrt(variance)*random.NormFloat64())
				}
				h.transform(&step)
				for guess, v := range step {
					scores[position][guess] += float64(v)
				}
				note(position, scores.Rank(position, 0) == 0, nats)
			}
			note(16, scores.KeyBits(aes.Block{}) < rank.DisclosedBits, nats)
		}
		bytes, keys = append(bytes, found[:16]...), append(keys, found[16])
	}
	// The judge takes lower medians: of about four sets for each byte, and then of the bytes.
	const judged = 4
	var medians []float64
	for some := range slices.Chunk(bytes, judged*16) {
		var each [16]float64
		for position := range each {
			var counts []float64
			for set := range judged {
				counts = append(counts, some[16*set+position])
			}
			each[position] = rank.Median(counts)
		}
		medians = append(medians, rank.Median(each[:]))
	}
	return rank.Median(medians), rank.Median(keys)
}
