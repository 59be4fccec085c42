// Package stats holds the streaming statistics of a leakage assessment: SNR, Welch's
// t-test on samples and on tuples of them, the second-order pair scan and CPA.
//
// Every estimator is constructed for one layout, fed batches with Add, and read at any time.
// SNR, Moments and the t-tests can be saved and restored. ADC codes are summed exactly,
// so neither batch sizes nor order change an SNR or a CPA; Float samples are summed in
// float64 about an origin near their mean. Results are always finite.
//
// All but TupleTest take batches that are lent (capture.Borrow), in the type that their samples are stored in.
//
// An estimator uses every core by itself and is not safe for concurrent use.
// Feeding it a batch of another shape is a bug, and panics.
package stats
