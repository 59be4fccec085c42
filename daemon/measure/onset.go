package measure

// tailCycles is how long a leak may still show after the CPU cycle that caused it.
const tailCycles = 12

// tailShare bounds the share of a leak's power that is left some CPU cycles later.
// On an STM32F3 a leak's amplitude falls by 0.73 a sample, which leaves 8% of its power
// after one CPU cycle, and then overshoots by 4%. The bounds allow several times that,
// since the noise differs from one cycle to the next.
func tailShare(cycles int) float64 {
	switch cycles {
	case 1:
		return 0.33
	case 2:
		return 0.05
	default:
		return 0.01
	}
}

// onsets returns one sample for each CPU cycle in which a leak starts: the strongest of a
// cycle whose power passes threshold, and is more than the tail of an earlier leak explains.
// Power grows as the square of a leak's amplitude, as SNR and t squared do.
func onsets(power []float64, threshold float64, perCycle int) (samples []int) {
	peaks := make([]float64, len(power)/perCycle)
	for cycle := range peaks {
		strongest := cycle * perCycle
		for t := strongest; t < (cycle+1)*perCycle; t++ {
			if power[t] > power[strongest] {
				strongest = t
			}
		}
		peaks[cycle] = power[strongest]
		if peaks[cycle] <= threshold {
			continue
		}
		tail := 0.0
		for back := 1; back <= min(cycle, tailCycles); back++ {
			tail = max(tail, tailShare(back)*peaks[cycle-back])
		}
		if peaks[cycle] > tail {
			samples = append(samples, strongest)
		}
	}
	return samples
}

// withTails marks the samples from each leak's own CPU cycle to the end of its tail. Resampling interpolates
// between two CPU cycles, so there a leak also shows, faintly, in the one before.
func (c *Captures) withTails(leaks []bool) []bool {
	marked, perCycle, lead := make([]bool, len(leaks)), c.perCycle(), 0
	if c.clock.Resamples() {
		lead = perCycle
	}
	for t, leak := range leaks {
		if leak {
			first := t - t%perCycle
			for u := max(0, first-lead); u < min(len(marked), first+(tailCycles+1)*perCycle); u++ {
				marked[u] = true
			}
		}
	}
	return marked
}
