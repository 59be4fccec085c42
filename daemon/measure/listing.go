package measure

import "github.com/leakloop/leakloop/daemon/result"

// code returns the listing, its order in time and its sources, with no leakage marked.
func (c *Captures) code() *result.Detail {
	detail := new(result.Detail)
	if c.image == nil {
		return detail
	}
	for _, entry := range c.image.Listing(0) {
		site := c.image.Sites[entry.Site]
		detail.Listing = append(detail.Listing, result.Instruction{
			Function: site.Function, File: site.File, Line: site.Line, Text: entry.Text, Inserted: entry.Inserted,
			Generated: entry.Generated,
		})
	}
	for _, source := range c.image.Sources() {
		detail.Sources = append(detail.Sources, result.Source(source))
	}
	if c.axis != nil {
		for _, slot := range c.axis.Slots {
			step := result.Step{Sample: slot.Start * c.perCycle(), Instruction: slot.Entry}
			detail.Timeline = append(detail.Timeline, step)
		}
	}
	return detail
}

// shadedCode returns the listing shaded by some evidence, and shows it.
func (c *Captures) shadedCode(secret, public []evidence) *result.Detail {
	detail := c.code()
	for _, e := range secret {
		if step, ok := c.step(e); ok {
			line := &detail.Listing[step.Entry]
			line.SNR, line.T = max(line.SNR, e.snr), max(line.T, e.t)
		}
	}
	for _, e := range public {
		if step, ok := c.step(e); ok {
			if line := &detail.Listing[step.Entry]; line.Public || line.SNR == 0 && line.T == 0 {
				line.T, line.Public = max(line.T, e.t), true
			}
		}
	}
	c.show(func(image *result.Image) { image.Code = detail })
	return detail
}
