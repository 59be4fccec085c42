package attack

import (
	"context"
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// chunkTraces is how many profiling traces' columns of interest are in memory at a time.
	chunkTraces = 512
	// noiseTraces of the attack set show which noise does not average out.
	noiseTraces = 16384
	// accuracyTraces gives the accuracy of 16 bytes to within 1%.
	accuracyTraces = 500
)

// template is the pooled Gaussian template attack, on every value that a search finds.
type template struct {
	name   rank.Name
	method string
	search *leakSearch
}

func (t template) Traits() attacker.Traits {
	return attacker.Traits{Name: t.name, Profile: true, Joins: true}
}

func (t template) Attack(ctx context.Context, in *attacker.Input) (variants []rank.Variant, err error) {
	found, err := t.search.run(ctx, in)
	if err != nil {
		return nil, err
	}
	leaks := slices.DeleteFunc(slices.Concat(found.rounds...), func(l *leak) bool { return len(l.columns) == 0 })
	if len(leaks) == 0 {
		return nil, nil
	}
	// All three sizes are fitted now, so that one pass over the attack set serves them.
	sizes, err := fitTemplates(ctx, found.profile, leaks)
	if err != nil {
		return nil, err
	}
	seen := observeTemplates(found.attack, sizes[:]...)
	if err := measureNoise(ctx, seen, min(in.Traces, noiseTraces), slices.Concat(sizes[:]...)); err != nil {
		return nil, err
	}
	for _, own := range found.rounds {
		round := own[0].round
		for _, joint := range []bool{false, true} {
			method := t.method
			if joint {
				method = "with the values that mix bytes"
			}
			used := func(l *leak) bool { return l.round == round && (joint || l.kind != jointLeak) }
			if joint && !slices.ContainsFunc(leaks, func(l *leak) bool { return used(l) && l.kind == jointLeak }) {
				continue
			}
			learned := func(divisor int) rank.Variant {
				fits := slices.DeleteFunc(slices.Clone(sizes[2-divisor/2]), func(f *fitted) bool {
					return !used(f.leak)
				})
				v := found.variant(own, method, divisor)
				v.Open = func() rank.Scorer { return newTemplateScorer(seen, fits, in.Bytes) }
				v.Accuracy = func(ctx context.Context, key aes.Block) (float64, error) {
					return templateAccuracy(ctx, seen, min(in.Traces, accuracyTraces), fits, key)
				}
				return v
			}
			v := learned(1)
			v.Retrain = func(_ context.Context, divisor int) (rank.Variant, error) { return learned(divisor), nil }
			variants = append(variants, v)
		}
	}
	return variants, nil
}

// fitted is a leak's template.
type fitted struct {
	*leak
	components []component
	first      int // of its components among the values of an observation
	// Part of the noise is the same in every trace of the attack set: the other key bytes' doing, and
	// drift since profiling. It does not average out. Fixed is its variance, and varying that of the rest.
	fixed, varying []float64
}

func (f *fitted) in(o observation) []float32 { return o.values()[f.first:][:len(f.components)] }

// columnsOf returns all the leaks' columns, and where each one's start.
func columnsOf(leaks []*leak) (chosen, starts []int) {
	for _, l := range leaks {
		starts, chosen = append(starts, len(chosen)), append(chosen, l.columns...)
	}
	return chosen, starts
}

// rows returns what a leak's template reads in each trace of a sheet, where its columns start at first: the weight
// of the text byte, which is known, and those columns. Each row ends in some spare values.
// The rows lie in the memory of buffer.
func (l *leak) rows(buffer *[]float32, s sheet, first, spare int) kernel.Matrix {
	width := 1 + len(l.columns) + spare
	rows := kernel.RowMajor(sized(buffer, s.len()*width), s.len(), width)
	for i := range s.len() {
		o, row := s.at(i), rows.Data[i*rows.Cols:]
		row[0] = 0
		// Under one profiling key the text would stand in for the leak.
		if l.keysVary && l.kind != jointLeak && !l.round.Inner {
			row[0] = weight(o.text(l.round, l.position())) - 4
		}
		copy(row[1:], o.values()[first:][:len(l.columns)])
	}
	return rows
}

// fitTemplates returns each leak's template after a quarter, a half and all of the profiling traces.
func fitTemplates(ctx context.Context, profile source, leaks []*leak) (sizes [3][]*fitted, err error) {
	// The training traces and the held-out ones are each in three parts: a quarter, a quarter and a half.
	scatters, n := make([][2][3]*model.Scatter, len(leaks)), profile.Len()
	chosen, starts := columnsOf(leaks)
	room, buffers := newSheet(min(n, chunkTraces), len(chosen)), make([][]float32, parallel.Workers())
	for share, span := range [][2]int{{0, trainingShare(n)}, {trainingShare(n), n}} {
		at := func(quarters int) int { return span[0] + (span[1]-span[0])*quarters/4 }
		for part, quarters := range [][2]int{{0, 1}, {1, 2}, {2, 4}} {
			for i, l := range leaks {
				scatters[i][share][part] = model.NewScatter(1 + len(l.columns) + len(l.features))
			}
			for from, to := at(quarters[0]), at(quarters[1]); from < to; from += chunkTraces {
				s := room.head(min(chunkTraces, to-from))
				if err := profile.gather(ctx, s, chosen, from); err != nil {
					return sizes, err
				}
				parallel.For(len(leaks), func(worker, i int) {
					l := leaks[i]
					rows := l.rows(&buffers[worker], s, starts[i], len(l.features))
					for k, label := range l.labels[from:][:s.len()] {
						for j, feature := range l.features {
							rows.Data[k*rows.Cols+1+len(l.columns)+j] = feature[label]
						}
					}
					scatters[i][share][part].Consume(rows.Data)
				})
			}
		}
	}
	for size := range sizes {
		sizes[size] = make([]*fitted, len(leaks))
	}
	return sizes, parallel.Try(ctx, len(leaks), func(_, i int) error {
		for size := range sizes {
			sizes[size][i] = &fitted{leak: leaks[i]}
			if !leaks[i].lost(4 >> size) {
				training, heldOut := model.Pool(scatters[i][0][:size+1]...), model.Pool(scatters[i][1][:size+1]...)
				sizes[size][i].components = fitComponents(leaks[i], training, heldOut)
			}
		}
		return nil
	})
}

// observeTemplates reduces each attacked trace to the components of several templates of the same leaks.
func observeTemplates(attack source, sizes ...[]*fitted) observations {
	leaks, weights, width := make([]*leak, len(sizes[0])), make([]kernel.Matrix, len(sizes[0])), 0
	var offsets []float32
	for i := range leaks {
		leaks[i] = sizes[0][i].leak
		var all []component
		for _, fits := range sizes {
			fits[i].first, all = width+len(all), append(all, fits[i].components...)
		}
		weights[i], width = newMatrix(1+len(leaks[i].columns), len(all)), width+len(all)
		for d, c := range all {
			for k, w := range c.weights {
				weights[i].Data[k*len(all)+d] = float32(w)
			}
			offsets = append(offsets, -float32(c.offset))
		}
	}
	chosen, starts := columnsOf(leaks)
	return attack.observe(chosen, width, func(in, out sheet) {
		buffers := make([][]float32, parallel.Workers())
		all := kernel.RowMajor(out.cells, out.len(), textValues+out.width)
		for trace := range out.len() {
			copy(out.at(trace).values(), offsets)
		}
		parallel.For(len(leaks), func(worker, i int) {
			if weights[i].Cols > 0 {
				components := all.Block(0, textValues+sizes[0][i].first, all.Rows, weights[i].Cols)
				kernel.MulInto(components, leaks[i].rows(&buffers[worker], in, starts[i], 0), weights[i])
			}
		})
	})
}

// measureNoise splits each component's noise into what is fixed and what varies in the first n attacked traces.
func measureNoise(ctx context.Context, seen observations, n int, fits []*fitted) error {
	var sums, squares []float64
	err := seen.Each(ctx, 0, n, func(row []float32) {
		values := observation(row).values()
		if sums == nil {
			sums, squares = make([]float64, len(values)), make([]float64, len(values))
		}
		for k, y := range values {
			sums[k], squares[k] = sums[k]+float64(y), squares[k]+float64(y)*float64(y)
		}
	})
	if err != nil {
		return err
	}
	for _, f := range fits {
		for d := range f.components {
			mean := sums[f.first+d] / float64(n)
			variance := squares[f.first+d]/float64(n) - mean*mean
			fixed, varying := 0.01+max(0, mean*mean-variance/float64(n)), 1.0
			if f.kind == keyLeak {
				// What varied in profiling and stays put here came from the key.
				fixed, varying = max(0.1, 1-variance), max(variance, 0.01)
			}
			f.fixed, f.varying = append(f.fixed, fixed), append(f.varying, varying)
		}
	}
	return nil
}

// likelihoods fills into with that of each value in one trace, as a share of the greatest.
func (f *fitted) likelihoods(o observation, into *table) {
	*into = table{}
	var misfit table
	for d, y := range f.in(o) {
		kernel.Parabola(misfit[:], f.components[d].expected[:], -y, -0.5, -math.MaxFloat32/mostComponents)
		kernel.AddScaledTable(into, &misfit, 1)
	}
	kernel.ExpShifted(into[:], into[:], -kernel.Max(into[:]))
}

// templateAccuracy returns how often a single trace gives a byte's first feature, such as the S-box's weight.
func templateAccuracy(ctx context.Context, seen observations, n int, fits []*fitted, key aes.Block) (float64, error) {
	var right, all float64
	var likelihoods table
	err := seen.Each(ctx, 0, n, func(row []float32) {
		texts := observation(row).texts()
		for _, f := range fits {
			if f.kind != byteLeak {
				continue
			}
			var classes [weightClasses]float32
			f.likelihoods(row, &likelihoods)
			for x, p := range &likelihoods {
				classes[int(f.features[0][x])] += p
			}
			all++
			if classes[int(f.features[0][f.value(texts.of(f.round), &key)])] == slices.Max(classes[:]) {
				right++
			}
		}
	})
	return right / math.Max(all, 1), err
}
