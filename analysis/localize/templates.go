package localize

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/analysis/nn"
)

const (
	templateTraces = 1 << 14
	heldScores     = 1 << 19 // held-out traces times classes
	// Templates take 1, 2, 4 ... of the top inputs: up to so many for LDA, and for QDA, which sees masked leaks.
	ldaInputs, qdaInputs = 64, 16
	// pooledWeight is the pooled covariance's weight in a class's own, in traces.
	pooledWeight = 200
	// Inputs may be noiseless or copies of each other, so each variance is raised by this share and this amount.
	ridge, leastVariance = 1e-3, 1e-5
)

// templates judge a ranking of the inputs by the perceived information of Gaussian
// templates on its top ones, fitted on training traces and applied to held-out ones.
type templates struct {
	fit, held examples
	prior     []float32 // held x classes, logarithms
	entropy   parts     // of the classes under the prior, in nats

	rows, scratch []float32
	byClass       [256][]float32
}

// assess enters the perceived information of each checkpoint.
func assess(seen []checkpoint, train, held examples) {
	// The checkpoints share most of their top inputs, which are fetched from the long rows only once.
	orders := make([][]int, len(seen))
	for i, c := range seen {
		orders[i] = slices.Clone(ranking(c.scores)[:min(len(c.scores), ldaInputs, train.len()/8)])
	}
	used := slices.Compact(slices.Sorted(slices.Values(slices.Concat(orders...))))
	t := newTemplates(train.head(templateTraces).narrow(used), held.head(heldScores/held.classes).narrow(used))
	for i, order := range orders {
		for k, input := range order {
			order[k], _ = slices.BinarySearch(used, input)
		}
		seen[i].bits = t.information(order)
	}
}

func newTemplates(fit, held examples) *templates {
	t := &templates{fit: fit, held: held, prior: make([]float32, fit.classes)}
	for _, class := range t.fit.y {
		t.prior[class]++
	}
	for class, count := range t.prior {
		t.prior[class] = float32(math.Log(float64(count) + 0.5))
	}
	t.prior = slices.Repeat(t.prior, t.held.len())
	t.scratch = slices.Clone(t.prior)
	t.entropy = t.crossEntropy(t.prior)
	return t
}

func (t *templates) crossEntropy(logits []float32) (nats parts) {
	for p := range nats {
		from, to := t.held.len()*p/len(nats), t.held.len()*(p+1)/len(nats)
		nats[p] = nn.CrossEntropy(t.scratch, logits[from*t.held.classes:to*t.held.classes], t.held.y[from:to])
	}
	return nats
}

// information returns the perceived information, in bits, of the best template on the first of these inputs.
func (t *templates) information(order []int) parts {
	t.rows = t.fit.columns(order, t.rows)
	pooled := t.pooled(len(order))
	var separate []model.Gaussian
	if t.fit.len() >= 50*t.fit.classes {
		separate = t.separate(pooled)
	}
	var tried []parts
	try := func(template *model.Template) {
		logits := template.LogLikelihoods(t.rows)
		kernel.AddScaled(logits, logits, t.prior, 1)
		bits := t.crossEntropy(logits)
		for p := range bits {
			bits[p] = (t.entropy[p] - bits[p]) / math.Ln2
		}
		tried = append(tried, bits)
	}
	for size := 1; size < 2*len(order); size *= 2 {
		k := min(size, len(order))
		t.rows = t.held.columns(order[:k], t.rows)
		lda, err := model.LDA(leading(pooled, k), k, ridge)
		if err == nil {
			try(lda)
		}
		if separate != nil && k >= min(4, len(order)) && k <= qdaInputs {
			try(model.QDA(leading(separate, k), ridge))
		}
	}
	var best parts // what templates that cannot be fitted tell
	for i, bits := range tried {
		if i == 0 || bits.mean() > best.mean() {
			best = bits
		}
	}
	return best
}

// leading returns the Gaussians of the first k values.
func leading(classes []model.Gaussian, k int) []model.Gaussian {
	classes = slices.Clone(classes)
	for class := range classes {
		classes[class].Mean = classes[class].Mean[:k]
	}
	return classes
}

// pooled fits the rows, of width values each, with one covariance for all classes.
// Each class's mean is pulled towards the mean of all, by the weight of one trace.
func (t *templates) pooled(width int) []model.Gaussian {
	sums := model.NewClasses(width, t.fit.classes)
	sums.Add(t.rows, t.fit.y)
	classes, all := sums.Pooled(), make([]float64, width)
	for _, g := range classes {
		floats.AddScaled(all, g.N/float64(t.fit.len()), g.Mean)
	}
	for _, g := range classes {
		floats.Scale(g.N/(g.N+1), g.Mean)
		floats.AddScaled(g.Mean, 1/(g.N+1), all)
	}
	for j, row := range classes[0].Cov {
		row[j] += leastVariance
	}
	return classes
}

// separate gives each class a covariance of its own, pulled towards the pooled one.
func (t *templates) separate(pooled []model.Gaussian) []model.Gaussian {
	width := len(pooled[0].Mean)
	k := min(width, qdaInputs)
	for class := range t.byClass {
		t.byClass[class] = t.byClass[class][:0]
	}
	for i, class := range t.fit.y {
		t.byClass[class] = append(t.byClass[class], t.rows[i*width:][:k]...)
	}
	classes := leading(pooled, k)
	for class, g := range classes {
		scatter := model.NewScatter(k)
		scatter.Consume(t.byClass[class])
		classes[class].Cov = model.Pool(scatter).Cov
		for j, row := range classes[class].Cov {
			floats.Scale(g.N/(g.N+pooledWeight), row)
			floats.AddScaled(row, pooledWeight/(g.N+pooledWeight), g.Cov[j][:k])
		}
	}
	return classes
}
